#include "moe/moe_operation.hpp"

namespace cukiln::moe {
namespace {

class NormalizeWeight final : public Operation {
 public:
  NormalizeWeight() : Operation("moe.normalize_weight", "Scales each token's weights to unit sum") {}

  TensorField topk_weights = input("topk_weights", "f32 (num_tokens, num_topk)");
  TensorField denominator = output("denominator", "Each row's sum, f32 (num_tokens)");
  TensorField normalized_weights =
      output("normalized_weights", "f32 (num_tokens, num_topk)").may_be(topk_weights);

  Size num_tokens = count("num_tokens", "Rows of topk_weights").usual(8001);
  Size num_topk = size("num_topk", "Weights in a row").at_most(kMaxExperts).usual(8);

  void infer(Call& call) const override {
    call.set(num_tokens, call.ranked(topk_weights, 2).shape[0]);
    call.set(num_topk, call[topk_weights].shape[1]);
  }

  void layout(Layouts& layouts) const override {
    const Extent tokens = layouts.extent(num_tokens);
    layouts.set(topk_weights, DType::f32, {tokens, layouts[num_topk]}).any_row_stride();
    layouts.set(denominator, DType::f32, {tokens});
    layouts.set(normalized_weights, DType::f32, {tokens, layouts[num_topk]});
  }

  void prepare(Plan& plan) const override {
    constexpr const char* kPath = "moe/normalize_weight.cu";
    if (is_short(plan[num_topk]))
      plan.add(kShortRows, kPath, "normalize_short_rows", plan[num_topk], kShortThreads);
    if (plan[num_topk] <= kWarp) {
      plan.add(kAnyRows, kPath, "normalize_weight", plan[num_topk], kUnroll, kThreads);
    } else {
      plan.add(kAnyRows, kPath, "normalize_long_rows", plan[num_topk], kThreads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t warp_rows = call[num_topk] <= kWarp ? kWarp / call[num_topk] * kUnroll : kWarp;
    const bool by_threads = is_short(call[num_topk]) && std::min(alignment_of(call[topk_weights]),
                                                                 alignment_of(call[normalized_weights])) >=
                                                            widest_run(4 * call[num_topk], 16);
    launches.add(by_threads ? kShortRows : kAnyRows,
                 by_threads ? dependent_launch(ceil_div(call[num_tokens], kShortThreads), kShortThreads)
                            : launch_of_warps(ceil_div(call[num_tokens], warp_rows), kThreads),
                 slots_of<const float>(call[topk_weights]), call[denominator].data,
                 call[normalized_weights].data, call[num_tokens]);
  }

  void generate(const Call& call, host::Random& random) const override {
    random.fill_uniform(call[topk_weights]);
  }

  void reference(const Call& call) const override {
    const host::Elements weights(call[topk_weights]);
    for (std::int64_t token = 0; token < call[num_tokens]; ++token) {
      float sum = 1e-20F;
      for (std::int64_t k = 0; k < call[num_topk]; ++k) sum += weights.get(token, k);
      host::Elements(call[denominator]).set(sum, token);
      for (std::int64_t k = 0; k < call[num_topk]; ++k) {
        host::Elements(call[normalized_weights]).set(weights.get(token, k) / sum, token, k);
      }
    }
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=200 num_topk=6", "num_tokens=200 num_topk=9", "num_tokens=50 num_topk=32",
            "num_tokens=300 num_topk=33"};
  }

 private:
  enum Variant { kAnyRows, kShortRows };
  static constexpr std::int64_t kThreads = 256;
  static constexpr std::int64_t kShortThreads = 128;
  static constexpr std::int64_t kUnroll = 2;

  static bool is_short(std::int64_t slots) { return slots <= 8 && slots % 2 == 0; }
};

const Registration kNormalizeWeight = registration<NormalizeWeight>();

}  // namespace

void normalize_weight(Runtime& runtime, Stream stream, const TensorView& topk_weights,
                      const TensorView& denominator, const TensorView& normalized_weights) {
  const auto& op = described<NormalizeWeight>();
  Call call(op);
  call.set(op.topk_weights, topk_weights);
  call.set(op.denominator, denominator);
  call.set(op.normalized_weights, normalized_weights);
  run(runtime, stream, call);
}

}  // namespace cukiln::moe
