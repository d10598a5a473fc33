#include "moe/slots.hpp"

namespace cukiln::moe {
namespace {

struct NormalizeWeight final : Operation {
  enum Variant { kAnyRows, kShortRows };
  static constexpr i64 kThreads = 256, kShortThreads = 128, kUnroll = 2;

  Size num_tokens = count("num_tokens", "Rows of topk_weights").usual(8001);
  Size num_topk = size("num_topk", "Weights in a row").at_most(kMaxExperts).usual(8);
  Flag tree_sum = flag("tree_sum", "Fold the weights in halves, and not left to right");
  Tensor topk_weights =
      input("topk_weights", "Weights", DType::f32, {num_tokens, num_topk}).any_row_stride().uniform(0, 1);
  Tensor denominator = output("denominator", "Each row's sum", DType::f32, {num_tokens});
  Tensor normalized_weights =
      output("normalized_weights", "Each row divided by its sum", topk_weights).may_be(topk_weights);

  NormalizeWeight() : Operation("moe.normalize_weight", "Scales each token's weights to unit sum") {
    cpp("(topk_weights, denominator, normalized_weights, tree_sum = false)");
    python("(topk_weights, *, out_denominator: denominator, out: normalized_weights)");
    examples({"num_tokens=200 num_topk=6", "num_tokens=200 num_topk=9",
              "num_tokens=70 num_topk=6 tree_sum=true", "num_tokens=70 num_topk=19 tree_sum=true",
              "num_tokens=50 num_topk=32", "num_tokens=300 num_topk=33"});
  }

  void prepare(Plan& plan) const override {
    require(!plan[tree_sum] || plan[num_topk] <= kWarp, "num_topk is ", plan[num_topk],
            "; tree_sum takes at most 32");
    if (is_short(plan[num_topk]))
      plan.add(kShortRows, "normalize_short_rows", plan[num_topk], plan[tree_sum], kShortThreads);
    if (plan[num_topk] <= kWarp) {
      plan.add(kAnyRows, "normalize_weight", plan[num_topk], plan[tree_sum], kUnroll, kThreads);
    } else {
      plan.add(kAnyRows, "normalize_long_rows", plan[num_topk], kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 warp_rows = call[num_topk] <= kWarp ? kWarp / call[num_topk] * kUnroll : kWarp;
    const bool by_threads = is_short(call[num_topk]) && std::min(alignment_of(call[topk_weights]),
                                                                 alignment_of(call[normalized_weights])) >=
                                                            widest_run(4 * call[num_topk], 16);
    launches.add(by_threads ? kShortRows : kAnyRows,
                 by_threads ? dependent_launch(ceil_div(call[num_tokens], kShortThreads), kShortThreads)
                            : launch_of_warps(ceil_div(call[num_tokens], warp_rows), kThreads),
                 slots_of<const float>(call[topk_weights]), call.data(denominator),
                 call.data(normalized_weights), call[num_tokens]);
  }

  void reference(const Call& call) const override {
    const host::Elements weights(call[topk_weights]);
    for (i64 token = 0; token < call[num_tokens]; ++token) {
      const float* row = &weights.raw<float>(token, 0);
      const float sum = sum_of_weights({row, row + call[num_topk]}, call[tree_sum]);
      call.elements(denominator).set(sum, token);
      for (i64 k = 0; k < call[num_topk]; ++k) {
        call.elements(normalized_weights).set(weights.get(token, k) / sum, token, k);
      }
    }
  }

  static bool is_short(i64 slots) { return slots <= 8 && slots % 2 == 0; }
};

const Registered<NormalizeWeight> kNormalizeWeight;

}  // namespace
}  // namespace cukiln::moe
