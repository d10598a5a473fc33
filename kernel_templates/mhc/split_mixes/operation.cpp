#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

/// The head's mix is the split into mixes with read weights only.
struct MixInputs {
  MixInputs(Operation& owner, bool of_head) : op(owner), is_head(of_head) {
    op.within({.relative = 1e-5, .absolute = 1e-5});
    op.examples({concat("num_tokens=77", is_head ? "" : " post_mult_value=2"), "num_tokens=9000 mhc_mult=2",
                 "num_tokens=40 mhc_mult=8"});
  }

  void infer(Call& call) const {
    if (is_head) return;
    const i64 width = call[x].shape[1];
    op.require(width == 8 || width == 24 || width == 80, "x has ", width,
               " columns; expected 8, 24 or 80, for 2, 4 or 8 streams");
    call.set(tokens.streams, std::lround(std::sqrt(width + 1)) - 1);
  }

  /// A tensor for each of the mixes, or for their gradients.
  std::vector<Tensor> declare_mixes(bool are_gradients) const {
    const auto weights = are_gradients ? &Tokens::weights_in : &Tokens::weights_out;
    const auto matrices = are_gradients ? &Tokens::matrices_in : &Tokens::matrices_out;
    const auto named = [&](const char* gradient) {
      return are_gradients ? gradient : gradient + std::size("grad");
    };
    if (is_head) return {(tokens.*weights)(named("grad_out"), "By read weight").aligned(4)};
    return {(tokens.*weights)(named("grad_pre_mix"), "By read weight").aligned(4),
            (tokens.*weights)(named("grad_post_mix"), "By write weight").aligned(4),
            (tokens.*matrices)(named("grad_comb_logits"), "By logit of the mixing matrix").aligned(4)};
  }
  MixesData<> addresses(const Call& call, const std::vector<Tensor>& mixes) const {
    return is_head ? MixesData<>{call.data(mixes[0])}
                   : MixesData<>{call.data(mixes[0]), call.data(mixes[1]), call.data(mixes[2])};
  }

  double multiplier(const Call& call) const { return post_mult_value ? call[*post_mult_value] : 1; }
  MixParametersData parameters(const Call& call, float pre_eps) const {
    return {call.data(scale), call.data(base), pre_eps, static_cast<float>(multiplier(call))};
  }

  Operation& op;
  bool is_head;
  Tokens tokens{op, stream_count(op)};
  Formula channels = is_head ? tokens.streams : tokens.streams * (tokens.streams + 2);
  Tensor x = op.input("x", "Logits", DType::f32, {tokens.count, channels}).any_row_stride();
  Tensor scale = op.input("scale", "A factor for each mix", DType::f32, {is_head ? 1 : 3});
  Tensor base = op.input("base", "An offset for each channel", DType::f32, {channels});
  std::optional<Real> post_mult_value = is_head ? std::nullopt : std::optional(post_mult_option(op));
};

template <bool kHead>
struct MixForward final : Operation {
  static constexpr i64 kThreads = kHead ? 128 : 256;

  MixInputs in{*this, kHead};
  std::vector<Tensor> mixes = in.declare_mixes(false);
  Real pre_eps = pre_eps_option(*this);

  MixForward()
      : Operation(kHead ? "mhc.head_compute_mix_fwd" : "mhc.pre_split_mixes_fwd",
                  kHead ? "Turns logits into the weights of the final collapse"
                        : "Turns logits into a sublayer's mixes") {
    cpp(concat("(x, Parameters parameters, Options options, ",
               kHead ? "out)" : "Mixes out{pre: pre_mix, post: post_mix, comb: comb_logits})"));
  }

  void infer(Call& call) const override { in.infer(call); }
  void prepare(Plan& plan) const override {
    plan.add(0, "split_mixes_fwd", plan[in.tokens.streams], in.channels(plan), kThreads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = ceil_div(call[in.x].numel(), kThreads), .block = kThreads}, call.data(in.x),
                 call[in.x].strides[0], in.parameters(call, call.narrow(pre_eps)), in.addresses(call, mixes),
                 call[in.tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[in.tokens.count]; ++t) {
      const reference::Split split =
          reference::split(read(call[in.x], t), call[in.tokens.streams],
                           {call[in.scale], call[in.base], call[pre_eps], in.multiplier(call)});
      const std::array parts{&split.pre, &split.post, &split.comb};
      for (std::size_t i = 0; i < mixes.size(); ++i) write(*parts[i], call[mixes[i]], t);
    }
  }
};

template <bool kHead>
struct MixBackward final : Operation {
  enum Variant { kTokens, kSums };

  MixInputs in{*this, kHead};
  std::vector<Tensor> grads = in.declare_mixes(true);
  Tensor grad_x = output("grad_x", "The gradient of x", in.x);
  Tensor grad_scale = output("grad_scale", "The gradient of scale", in.scale);
  Tensor grad_base = output("grad_base", "The gradient of base", in.base);
  std::optional<Size> num_partials;

  MixBackward()
      : Operation(kHead ? "mhc.head_compute_mix_bwd" : "mhc.pre_split_mixes_bwd",
                  kHead ? "The gradients of head_compute_mix_fwd" : "The gradients of pre_split_mixes_fwd") {
    cpp(concat(kHead ? "(grad_out, x, Parameters parameters"
                     : "(Mixes grad_out{pre: grad_pre_mix, post: grad_post_mix, comb: grad_comb_logits}, x, "
                       "Parameters parameters, Options options",
               ", grad_x, Parameters gradients{scale: grad_scale, base: grad_base}, workspace)"));
    if (!kHead) return;
    num_partials = integer("num_partials", "Give this many rows that add up to each parameter's gradient")
                       .per_call()
                       .between(1, 65536)
                       .optional();
    const Flag in_rows = presence("has_partials", *num_partials);
    num_partials->derived(132, in_rows);
    grad_scale.or_when(in_rows, DType::f32, {*num_partials, 1});
    grad_base.or_when(in_rows, DType::f32, {*num_partials, in.channels});
    examples({"num_tokens=77", "num_tokens=9000 mhc_mult=2", "num_tokens=40 mhc_mult=8",
              "num_tokens=700 num_partials=5"});
  }

  /// 0 if the gradients are summed here.
  i64 partial_rows(const Call& call) const { return num_partials ? call[*num_partials] : 0; }

  void infer(Call& call) const override { in.infer(call); }

  void prepare(Plan& plan) const override {
    const i64 channels = in.channels(plan);
    plan.add(kTokens, "split_mixes_bwd", plan[in.tokens.streams], channels, rows_of(channels));
    plan.add(kSums, "sum_parameter_gradients", plan[in.tokens.streams], channels, sum_threads(channels));
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 channels = in.channels(call), rows = rows_of(channels);
    const bool sums = partial_rows(call) == 0;
    const i64 blocks =
        sums ? std::min(ceil_div(call[in.tokens.count], 4 * rows), i64{128}) : partial_rows(call);
    void* partials = sums ? launches.workspace(2 * channels * blocks * 8) : nullptr;
    launches.add(kTokens, {.grid = blocks, .block = channels * rows}, in.addresses(call, grads),
                 call.data(in.x), call[in.x].strides[0], in.parameters(call, 0), call.data(grad_x), partials,
                 call.data(grad_scale), call.data(grad_base), call[in.tokens.count]);
    if (!sums) return;
    launches.add(kSums, {.block = sum_threads(channels), .pdl = true}, partials, static_cast<int>(blocks),
                 call.data(grad_scale), call.data(grad_base));
  }

  void reference(const Call& call) const override {
    const Numbers factors = read(call[in.scale]), offsets = read(call[in.base]);
    const i64 parts = std::max<i64>(partial_rows(call), 1);
    Numbers dfactors(parts * factors.size()), doffsets(parts * offsets.size());
    for (i64 t = 0; t < call[in.tokens.count]; ++t) {
      const Numbers logits = read(call[in.x], t);
      const i64 row = t / rows_of(in.channels(call)) % parts;
      Numbers grad;
      for (const Tensor& part : grads) std::ranges::copy(read(call[part], t), std::back_inserter(grad));
      for (std::size_t n = 0; n < grad.size(); ++n) {
        const std::size_t group = reference::group_of(n, call[in.tokens.streams]);
        const double gate = sigmoid_of(logits[n] * factors[group] + offsets[n]);
        if (group < 2) grad[n] *= gate * (1 - gate) * (group == 1 ? in.multiplier(call) : 1);
        doffsets[row * offsets.size() + n] += grad[n];
        dfactors[row * factors.size() + group] += grad[n] * logits[n];
        grad[n] *= factors[group];
      }
      write(grad, call[grad_x], t);
    }
    write(dfactors, call[grad_scale]);
    write(doffsets, call[grad_base]);
  }

  static i64 rows_of(i64 channels) { return channels <= 8 ? 32 : 384 / channels; }
  static i64 sum_threads(i64 channels) { return std::min(32 * channels, i64{1024}); }
};

const Registered<MixForward<false>> kSplitMixesForward;
const Registered<MixBackward<false>> kSplitMixesBackward;
const Registered<MixForward<true>> kHeadMixForward;
const Registered<MixBackward<true>> kHeadMixBackward;

}  // namespace
}  // namespace cukiln::mhc
