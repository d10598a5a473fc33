#include <numeric>

#include "delta/fwd/scan.hpp"
#include "delta/head_tokens.hpp"

namespace cukiln::delta {
namespace {

class SummaryWalk : public HeadTokens {
 public:
  using HeadTokens::HeadTokens;

  /// What the tokens leave of zero, or without values of the identity.
  std::vector<double> run(bool is_reverse, bool has_values) const {
    std::vector<double> state(size_ * size_);
    for (i64 i = 0; i < size_ && !has_values; ++i) state[i * size_ + i] = 1;
    for (i64 position = 0; position < length(); ++position) {
      if (is_reverse) {
        retreat(state, end_ - 1 - position, has_values);
      } else {
        advance(state, position, has_values);
      }
    }
    return state;
  }

 private:
  void retreat(std::vector<double>& gradient, i64 token, bool has_values) const {
    const std::vector<double> query = unit_vector(call_[in_.q], token),
                              key = unit_vector(call_[in_.k], token), factors = decays(token);
    for (i64 row = 0; row < size_; ++row) {
      double* const entries = &gradient[row * size_];
      const double incoming = has_values ? scale() * call_.elements(in_.v).get(batch_, token, head_, row) : 0;
      for (i64 i = 0; i < size_; ++i) entries[i] += incoming * query[i];
      const double erased =
          strength(token, row) * std::transform_reduce(key.begin(), key.end(), entries, 0.0);
      for (i64 i = 0; i < size_; ++i) entries[i] = (entries[i] - erased * key[i]) * factors[i];
    }
  }
};

struct Summarise : Operation {
  Tokens in;
  Flag is_reverse = flag("reverse", "For the state's gradient, with the gradient of the outputs as v");
  Tensor summary = output("summary", "R, then the transpose of P", DType::f32,
                          {in.num_sequences, in.value_heads, 2, in.head_size, in.head_size})
                       .aligned(16);

  Summarise(Rule rule, const char* name)
      : Operation(name, "What each sequence does to a state S: it leaves S P + R"), in(*this, rule) {
    couple_rows();
    within({.rms = 0.006});
    in.set_usual_heads(32);
    in.num_tokens.usual(2048), in.batch.usual(2);
    Scan::limit_dtypes(in);
    cpp("(" + kInputs +
        ", SummaryOptions options{scale, lower_bound, use_qk_l2norm_in_kernel, use_gate_in_kernel, "
        "use_beta_sigmoid_in_kernel, allow_neg_eigval, reverse}, summary)");
    examples({"num_tokens=40 heads=1 value_heads=2",
              "num_tokens=100 heads=1 has_cu_seqlens=true num_sequences=3 reverse=true"});
  }

  void infer(Call& call) const override { in.infer(call); }
  void derive(Values& values) const override { in.derive(values); }

  void prepare(Plan& plan) const override {
    in.check(plan);
    scan_of(plan).list_summaries(plan);
  }

  void bind(const Call& call, Launches& launches) const override {
    scan_of(launches.plan())
        .bind_summaries(call, launches, in.problem_of(call, launches),
                        static_cast<float*>(call.data(summary)));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
  }

  void reference(const Call& call) const override {
    const i64 size = call[in.head_size], heads = call[in.value_heads];
    const host::Elements result = call.elements(summary);
    for (i64 item = 0; item < call[in.num_sequences] * heads; ++item) {
      const SummaryWalk walk(in, call, item / heads, item % heads);
      const std::vector<double> built = walk.run(call[is_reverse], true),
                                transition = walk.run(call[is_reverse], false);
      for (i64 entry = 0; entry < size * size; ++entry) {
        result.set(built[entry], item / heads, item % heads, 0, entry / size, entry % size);
        result.set(transition[entry], item / heads, item % heads, 1, entry % size, entry / size);
      }
    }
  }

  Scan scan_of(const Plan& plan) const {
    return {in, plan[is_reverse] ? Scan::Kind::reverse : Scan::Kind::outputs};
  }
};

struct KdaSummarise final : Summarise {
  KdaSummarise() : Summarise(Rule::kda, "kda.summarise") {}
};

struct GdnSummarise final : Summarise {
  GdnSummarise() : Summarise(Rule::gdn, "gdn.summarise") {}
};

const Registered<KdaSummarise> kKdaSummarise;
const Registered<GdnSummarise> kGdnSummarise;

}  // namespace
}  // namespace cukiln::delta
