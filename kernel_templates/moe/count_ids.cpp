#include "moe/fused_maps.hpp"

namespace cukiln::moe {
namespace {

/// A histogram of ids, times a factor.
class CountIds : public ReportingOperation {
 public:
  TensorField ids;
  TensorField out = output("out", "One value for each id");

  Size num_tokens = count("num_tokens", "Rows of ids").usual(8001);
  Size num_topk = size("num_topk", "Ids in a row").at_most(1 << 16).usual(8);
  Size num_ids;

  void infer(Call& call) const override {
    const TensorView& given = call.ranked(ids, 2);
    call.set(num_tokens, given.shape[0]);
    call.set(num_topk, given.shape[1]);
    require(given.numel() <= kMaxRows, "there are ", given.numel(), " ids; expected less than 2^31");
  }

  void layout(Layouts& layouts) const override {
    layouts.set(ids, DType::i64, {layouts.extent(num_tokens), layouts[num_topk]}).any_row_stride();
    layouts.set(out, out_dtype_, {layouts[num_ids]});
    lay_out_status(layouts);
  }

  void prepare(Plan& plan) const override {
    constexpr const char* kPath = "moe/count_ids.cu";
    plan.add(kAlone, kPath, "count_by_block", out_dtype_, plan[num_ids], plan[num_topk], kThreads);
    plan.add(kByBlock, kPath, "count_by_block", DType::i32, plan[num_ids], plan[num_topk], kThreads);
    plan.add(kSum, kPath, "sum_counts", out_dtype_, plan[num_ids], kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t slots = call[num_tokens] * call[num_topk];
    const auto given = slots_of<const std::int64_t>(call[ids]);
    if (slots <= 10 * kThreads) {
      launches.add(kAlone, dependent_launch(1, kThreads), given, chunks_of(slots, 1), call[out].data,
                   factor(call), faults_of(call, launches));
      return;
    }
    Chunks chunks = chunks_of(slots, counting_blocks(slots, kThreads, launches.sm_count()));
    chunks.table = launches.workspace<int>(chunks.count * call[num_ids] * 4);
    launches.add(kByBlock, dependent_launch(chunks.count, kThreads), given, chunks, chunks.table, 1.0,
                 faults_of(call, launches));
    launches.add(kSum, dependent_launch(1, kThreads), chunks, call[out].data, factor(call));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    random.fill_integers(call[ids], -1, call[num_ids]);
  }

  void reference(const Call& call) const override {
    std::vector<double> counts(call[num_ids]);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      for (std::int64_t k = 0; k < call[num_topk]; ++k) {
        const std::int64_t id = host::Elements(call[ids]).raw<std::int64_t>(token, k);
        if (checked_index(call, id, call[num_ids]) >= 0) ++counts[id];
      }
    }
    for (std::size_t id = 0; id < counts.size(); ++id)
      host::Elements(call[out]).set(counts[id] * factor(call), id);
  }

  std::vector<std::string> examples() const override {
    const std::string limit = num_ids.info().name;
    return {
        "num_tokens=700 num_topk=6 has_status=true " + limit + "=9",
        "num_tokens=17000 num_topk=9 " + limit + "=1024",
    };
  }

 protected:
  CountIds(const char* name, const char* summary, const char* ids_name, const char* limit_name,
           DType out_dtype)
      : ReportingOperation(name, summary),
        ids(input(ids_name, "Ids or -1, i64 (num_tokens, num_topk)")),
        num_ids(
            option<std::int64_t>(limit_name, "How many ids there are").at_least(1).at_most(8192).usual(32)),
        out_dtype_(out_dtype) {
    couple_rows();
  }

  virtual double factor(const Call& call) const = 0;

 private:
  enum Variant { kAlone, kByBlock, kSum };
  static constexpr std::int64_t kThreads = 512;

  DType out_dtype_;
};

class GroupCount final : public CountIds {
 public:
  GroupCount()
      : CountIds("moe.group_count", "Counts how often each id occurs", "group_idx", "num_groups",
                 DType::i32) {}

 private:
  double factor(const Call& /*call*/) const override { return 1; }
};

class AuxFi final : public CountIds {
 public:
  AuxFi()
      : CountIds("moe.aux_fi", "Gives each expert's relative load, for the balancing loss", "topk_idx",
                 "num_experts", DType::f32) {}

  Size num_aux_topk =
      option<std::int64_t>("num_aux_topk", "Divides the loads").per_call().at_least(1).usual(8);

 private:
  double factor(const Call& call) const override {
    const auto tokens = static_cast<double>(std::max<std::int64_t>(call[num_tokens], 1));
    return static_cast<double>(call[num_ids]) / (tokens * static_cast<double>(call[num_aux_topk]));
  }
};

const Registration kGroupCount = registration<GroupCount>();
const Registration kAuxFi = registration<AuxFi>();

Call counting_call(const CountIds& op, const TensorView& ids, std::int64_t num_ids, const TensorView& out,
                   Workspace workspace, const TensorView& status) {
  Call call(op);
  call.set(op.ids, ids);
  call.set(op.num_ids, num_ids);
  call.set(op.out, out);
  call.set(op.status, status);
  call.workspace = workspace;
  return call;
}

}  // namespace

void group_count(Runtime& runtime, Stream stream, const TensorView& group_idx, std::int64_t num_groups,
                 const TensorView& out, Workspace workspace, const TensorView& status) {
  Call call = counting_call(described<GroupCount>(), group_idx, num_groups, out, workspace, status);
  run(runtime, stream, call);
}

void aux_fi(Runtime& runtime, Stream stream, const TensorView& topk_idx, std::int64_t num_experts,
            std::int64_t num_aux_topk, const TensorView& out, Workspace workspace, const TensorView& status) {
  const auto& op = described<AuxFi>();
  Call call = counting_call(op, topk_idx, num_experts, out, workspace, status);
  call.set(op.num_aux_topk, num_aux_topk);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
