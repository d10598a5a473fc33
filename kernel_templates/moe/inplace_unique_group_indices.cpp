

#include "moe/moe_operation.hpp"

namespace cukiln::moe {
namespace {

class UniqueGroupIndices final : public ReportingOperation {
 public:
  UniqueGroupIndices()
      : ReportingOperation("moe.inplace_unique_group_indices",
                           "Replaces the repeated ids of each row with -1") {}

  TensorField group_indices = inout("group_indices", "Ids or -1, i64 (num_tokens, num_topk)");

  Size num_tokens = count("num_tokens", "Rows of group_indices").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(kMaxExperts).usual(8);
  Size num_groups = option<std::int64_t>("num_groups", "How many ids there are")
                        .per_call()
                        .at_least(1)
                        .at_most(kMaxRows)
                        .usual(8);

  void infer(Call& call) const override {
    call.set(num_tokens, call.ranked(group_indices, 2).shape[0]);
    call.set(num_topk, call[group_indices].shape[1]);
  }

  void layout(Layouts& layouts) const override {
    layouts.set(group_indices, DType::i64, {layouts.extent(num_tokens), layouts[num_topk]}).any_row_stride();
    lay_out_status(layouts);
  }

  void prepare(Plan& plan) const override {
    constexpr const char* kPath = "moe/inplace_unique_group_indices.cu";
    if (plan[num_topk] <= kWarp) {
      plan.add(0, kPath, "unique_ids", plan[num_topk], kUnroll, kThreads);
    } else {
      plan.add(0, kPath, "unique_ids_in_long_rows", plan[num_topk], kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t warp_rows = call[num_topk] <= kWarp ? kWarp / call[num_topk] * kUnroll : kWarp;
    launches.add(0, launch_of_warps(ceil_div(call[num_tokens], warp_rows), kThreads),
                 slots_of<std::int64_t>(call[group_indices]), call[num_tokens],
                 static_cast<int>(call[num_groups]), faults_of(call, launches));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    random.fill_integers(call[group_indices], -1, call[num_groups]);
  }

  void reference(const Call& call) const override {
    for_each_dropped(call, [](std::int64_t& id) { id = -1; });
  }

  Cost cost(const Call& call) const override {
    std::int64_t changed = 0;
    for_each_dropped(call, [&](std::int64_t& /*id*/) { ++changed; });
    return {.bytes = static_cast<double>(8 * (call[group_indices].numel() + changed))};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=200 num_topk=9 has_status=true", "num_tokens=50 num_topk=32 num_groups=1024",
            "num_tokens=300 num_topk=33 num_groups=128"};
  }

 private:
  static constexpr std::int64_t kThreads = 256;

  static constexpr std::int64_t kUnroll = 2;

  template <class Visit>
  void for_each_dropped(const Call& call, Visit visit) const {
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      std::int64_t* const row = &host::Elements(call[group_indices]).raw<std::int64_t>(token, 0);
      for (std::int64_t* id = row; id != row + call[num_topk]; ++id) {
        const bool is_kept = checked_index(call, *id, call[num_groups]) >= 0 && std::find(row, id, *id) == id;
        if (*id >= 0 && !is_kept) visit(*id);
      }
    }
  }
};

const Registration kUniqueGroupIndices = registration<UniqueGroupIndices>();

}  // namespace

void inplace_unique_group_indices(Runtime& runtime, Stream stream, const TensorView& group_indices,
                                  std::int64_t num_groups, const TensorView& status) {
  const auto& op = described<UniqueGroupIndices>();
  Call call(op);
  call.set(op.group_indices, group_indices);
  call.set(op.num_groups, num_groups);
  call.set(op.status, status);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
