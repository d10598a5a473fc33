#include <bit>
#include "moe/selection_reference.hpp"
#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct TopkGroups final : Operation {
  enum Variant { kAligned, kUnaligned };
  static constexpr i64 kThreads = 256;
  struct Geometry {
    i64 run_bytes, token_lanes;
  };

  Size num_tokens = count("num_tokens", "Rows of scores").usual(8001);
  Size num_groups = size("num_groups", "Groups of a token").at_most(kWarp).usual(8);
  Size group_size = size("group_size", "Experts in a group").at_most(1 << 16).usual(32);
  Type dtype = dtypes("dtype", "The dtype of scores", {DType::f32, DType::bf16});
  Size num_topk_sum =
      integer("num_topk_sum", "How many of a group's largest scores are summed").one_of({1, 2}).usual(2);
  Size num_topk_groups = integer("num_topk_groups", "Groups to pick").at_least(1).usual(4);
  Size lane_scores = tunable("lane_scores", "Scores that a lane should read", {4, 8, 16}).defaults_to(8);
  Tensor scores =
      input("scores", "Each expert's score", dtype, {num_tokens, num_groups, group_size}).any_row_stride();
  Tensor topk_group_idx =
      output("topk_group_idx", "The best groups, best first", DType::i64, {num_tokens, num_topk_groups});

  TopkGroups() : Operation("moe.topk_sum_and_topk_group_idx", "Picks the best expert groups of each token") {
    cpp("(scores, num_topk_sum, num_topk_groups, topk_group_idx)");
    python("(scores, num_topk_sum, num_topk_groups, *, out: topk_group_idx)");
    examples({"num_tokens=33", "num_tokens=70 num_groups=12 group_size=6 num_topk_sum=1 num_topk_groups=2",
              "num_tokens=70 num_groups=3 group_size=171 num_topk_groups=3 dtype=bf16"});
  }

  void prepare(Plan& plan) const override {
    require(plan[num_topk_sum] <= plan[group_size], "num_topk_sum is ", plan[num_topk_sum],
            "; expected at most the group size, ", plan[group_size]);
    require(plan[num_topk_groups] <= plan[num_groups], "num_topk_groups is ", plan[num_topk_groups],
            "; expected at most the ", plan[num_groups], " groups");
    const i64 run = widest_run(plan[group_size], 16 / size_of(plan[dtype]));
    const auto groups = static_cast<i64>(std::bit_ceil<std::uint64_t>(plan[num_groups]));
    const i64 wanted_lanes = ceil_div(plan[group_size], plan[lane_scores]);
    const auto group_lanes =
        static_cast<i64>(std::bit_floor<std::uint64_t>(std::min(wanted_lanes, kWarp / groups)));
    plan.keep(Geometry{run * size_of(plan[dtype]), groups * group_lanes});
    for (const int variant : {kAligned, kUnaligned}) {
      plan.add(variant, "topk_groups", plan[dtype], plan[num_groups], plan[group_size], plan[num_topk_sum],
               plan[num_topk_groups], variant == kAligned ? run : 1, group_lanes, groups * group_lanes,
               kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& geometry = launches.kept<Geometry>();
    const TensorView& given = call[scores];
    launches.add(alignment_of(given) >= geometry.run_bytes ? kAligned : kUnaligned,
                 dependent_launch(ceil_div(call[num_tokens] * geometry.token_lanes, kThreads), kThreads),
                 given.data, given.strides[0], given.strides[1], call.data(topk_group_idx), call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements given(call[scores]);
    const host::Elements chosen(call[topk_group_idx]);
    const i64 members = call[group_size];
    std::vector<float> row(call[num_groups] * members);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      for (i64 i = 0; i < std::ssize(row); ++i) row[i] = given.get(token, i / members, i % members);
      const std::vector<i64> order = group_order(row, call[num_groups], call[num_topk_sum]);
      for (i64 k = 0; k < call[num_topk_groups]; ++k) chosen.raw<i64>(token, k) = order[k];
    }
  }
};

const Registered<TopkGroups> kTopkGroups;

}  // namespace
}  // namespace cukiln::moe
