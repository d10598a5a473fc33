#include <bit>

#include "moe/moe_operation.hpp"
#include "moe/selection_reference.hpp"

namespace cukiln::moe {
namespace {

class TopkGroups final : public Operation {
 public:
  TopkGroups() : Operation("moe.topk_sum_and_topk_group_idx", "Picks the best expert groups of each token") {}

  TensorField scores = input("scores", "(num_tokens, num_groups, group_size)");
  TensorField topk_group_idx =
      output("topk_group_idx", "The best groups, best first, i64 (num_tokens, num_topk_groups)");

  Size num_tokens = count("num_tokens", "Rows of scores").usual(8001);
  Size num_groups = size("num_groups", "Groups of a token").at_most(kWarp).usual(8);
  Size group_size = size("group_size", "Experts in a group").at_most(1 << 16).usual(32);
  Field<DType> dtype =
      inferred<DType>("dtype", "The dtype of scores").one_of({DType::f32, DType::bf16}).usual(DType::f32);
  Size num_topk_sum = option<std::int64_t>("num_topk_sum", "How many of a group's largest scores are summed")
                          .one_of({1, 2})
                          .usual(2);
  Size num_topk_groups = option<std::int64_t>("num_topk_groups", "Groups to pick").at_least(1).usual(4);

  Size lane_scores = tunable("lane_scores", "Scores that a lane should read", {4, 8, 16});

  void infer(Call& call) const override {
    const TensorView& given = call.ranked(scores, 3);
    call.set(num_tokens, given.shape[0]);
    call.set(num_groups, given.shape[1]);
    call.set(group_size, given.shape[2]);
    call.set(dtype, given.dtype);
  }

  void layout(Layouts& layouts) const override {
    const Extent tokens = layouts.extent(num_tokens);
    layouts.set(scores, layouts[dtype], {tokens, layouts[num_groups], layouts[group_size]}).any_row_stride();
    layouts.set(topk_group_idx, DType::i64, {tokens, layouts[num_topk_groups]});
  }

  void prepare(Plan& plan) const override {
    require(plan[num_topk_sum] <= plan[group_size], "num_topk_sum is ", plan[num_topk_sum],
            "; expected at most the group size, ", plan[group_size]);
    require(plan[num_topk_groups] <= plan[num_groups], "num_topk_groups is ", plan[num_topk_groups],
            "; expected at most the ", plan[num_groups], " groups");
    const std::int64_t run = widest_run(plan[group_size], 16 / size_of(plan[dtype]));
    const auto groups = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(plan[num_groups]));
    const std::int64_t wanted_lanes = ceil_div(plan[group_size], plan.values().get_or(lane_scores, 8));
    const auto group_lanes =
        static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::min(wanted_lanes, kWarp / groups)));
    plan.keep(Geometry{run * size_of(plan[dtype]), groups * group_lanes});
    for (const int variant : {kAligned, kUnaligned}) {
      plan.add(variant, "moe/topk_sum_and_topk_group_idx.cu", "topk_groups", plan[dtype], plan[num_groups],
               plan[group_size], plan[num_topk_sum], plan[num_topk_groups], variant == kAligned ? run : 1,
               group_lanes, groups * group_lanes, kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& geometry = launches.plan().kept<Geometry>();
    const TensorView& given = call[scores];
    launches.add(alignment_of(given) >= geometry.run_bytes ? kAligned : kUnaligned,
                 dependent_launch(ceil_div(call[num_tokens] * geometry.token_lanes, kThreads), kThreads),
                 given.data, given.strides[0], given.strides[1], call[topk_group_idx].data, call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements given(call[scores]);
    const host::Elements chosen(call[topk_group_idx]);
    const std::int64_t members = call[group_size];
    std::vector<float> row(call[num_groups] * members);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      for (std::int64_t i = 0; i < std::ssize(row); ++i) row[i] = given.get(token, i / members, i % members);
      const std::vector<std::int64_t> order = group_order(row, call[num_groups], call[num_topk_sum]);
      for (std::int64_t k = 0; k < call[num_topk_groups]; ++k) chosen.raw<std::int64_t>(token, k) = order[k];
    }
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=33",
        "num_tokens=70 num_groups=12 group_size=6 num_topk_sum=1 num_topk_groups=2",
        "num_tokens=70 num_groups=3 group_size=171 num_topk_groups=3 dtype=bf16",
    };
  }

 private:
  enum Variant { kAligned, kUnaligned };
  static constexpr std::int64_t kThreads = 256;

  struct Geometry {
    std::int64_t run_bytes;
    std::int64_t token_lanes;
  };
};

const Registration kTopkGroups = registration<TopkGroups>();

}  // namespace

void topk_sum_and_topk_group_idx(Runtime& runtime, Stream stream, const TensorView& scores,
                                 std::int64_t num_topk_sum, std::int64_t num_topk_groups,
                                 const TensorView& topk_group_idx) {
  const auto& op = described<TopkGroups>();
  Call call(op);
  call.set(op.scores, scores);
  call.set(op.num_topk_sum, num_topk_sum);
  call.set(op.num_topk_groups, num_topk_groups);
  call.set(op.topk_group_idx, topk_group_idx);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
