#include "mhc/projection.hpp"

namespace cukiln::mhc {
namespace {

struct NormFnBackward final : Operation {
  enum Variant { kScale, kProject, kFinish };
  static constexpr i64 kThreads = 128;

  Tokens sizes = stream_tokens(*this);
  Size channels = any_channels(sizes);
  ProjectionInputs in{sizes, channels};
  Tensor grad_out = input("grad_out", "The gradient of the logits", DType::f32, {sizes.count, channels});
  Tensor products = input("products", "From pre_norm_fn_fwd", grad_out);
  Tensor square_sums = input("square_sums", "From pre_norm_fn_fwd", DType::f32, {sizes.count})
                           .drawn([this](const TensorView& view, const Call& call, host::Random& random) {
                             random.fill_uniform(view, 0.5 * static_cast<double>(in.columns(call)),
                                                 2 * static_cast<double>(in.columns(call)));
                           });
  Tensor addend = sizes.streams_in("addend", "Added to grad_residual").optional();
  // Trainers keep the parameters' gradients at any offset of one flat buffer.
  Tensor fn_addend = input("fn_addend", "Added to grad_fn", in.fn).aligned(1).optional();
  Tensor gain_addend =
      input("norm_weight_addend", "Added to grad_norm_weight", in.norm_weight).aligned(1).optional();
  Tensor grad_residual =
      sizes.streams_out("grad_residual", "The gradient of residual").may_be(addend).within(kRoundedToBf16);
  Tensor grad_fn = output("grad_fn", "The gradient of fn", fn_addend).may_be(fn_addend);
  Tensor grad_gain = output("grad_norm_weight", "The gradient of norm_weight", gain_addend)
                         .when(in.norm_weight.given())
                         .may_be(gain_addend);
  Size most_blocks =
      tunable("blocks", "Blocks to cut the residual into", {132, 264, 396, 792}).defaults_to(396);
  Size stages = tunable("stages", "Tiles of tokens in a block's shared memory", {3, 4, 5}).defaults_to(3);

  NormFnBackward() : Operation("mhc.pre_norm_fn_bwd", "The gradients of pre_norm_fn_fwd") {
    within({.rms = 1e-5});
    cpp("(grad_out, residual, Parameters parameters, ProjectionSaved saved, Options options, "
        "ProjectionGradients addends{residual: addend, fn: fn_addend, norm_weight: norm_weight_addend}, "
        "ProjectionGradients gradients{residual: grad_residual, fn: grad_fn, norm_weight: grad_norm_weight}, "
        "workspace)");
    examples({"num_tokens=150 hidden=520 has_norm_weight=true has_addend=true",
              "num_tokens=19 mhc_mult=2 hidden=264 channels=3 has_fn_addend=true",
              "num_tokens=40 mhc_mult=8 hidden=8 has_norm_weight=true has_norm_weight_addend=true"});
  }

  void prepare(Plan& plan) const override {
    require(plan.has(in.norm_weight) || !plan.has(gain_addend), "norm_weight_addend needs norm_weight");
    const i64 columns = in.columns(plan);
    plan.add(kScale, "scale_gradients", columns, plan[channels], kThreads);
    plan.add(kProject, "project_gradients", plan[in.tokens.streams], in.tokens.hidden(plan), plan[channels],
             plan.has(addend), run_of(plan), kThreads, plan[stages], shared_bytes(plan));
    plan.add(kFinish, "finish_weight_gradients", columns, plan[channels]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const Plan& plan = launches.plan();
    const i64 tokens = call[in.tokens.count], columns = in.columns(call);
    const i64 strips = ceil_div(columns, kThreads / 4 * run_of(plan));
    // Not from the SM count, which would then decide the order of the sums.
    const i64 most_runs = std::max<i64>(plan[most_blocks] / strips, 1);
    const i64 run_tokens = std::max(round_up(ceil_div(tokens, most_runs), kTileTokens), i64{4} * kTileTokens);
    const i64 runs = ceil_div(tokens, run_tokens);
    void* factors = launches.workspace(tokens * factor_bytes(plan));
    void* partials = launches.workspace(most_runs * call[channels] * columns * 4);

    launches.add(kScale, {.grid = ceil_div(tokens * 8, kThreads), .block = kThreads}, call.data(grad_out),
                 call.data(products), call.data(square_sums), factors, call.narrow(in.rms_eps), tokens);
    launches.add(kProject,
                 {.grid = {strips, runs}, .block = kThreads, .shared_bytes = shared_bytes(plan), .pdl = true},
                 streams_of(call[in.residual]), streams_of(call[addend]), in.weights(call), factors,
                 call.data(grad_residual), partials, tokens, static_cast<int>(run_tokens));
    launches.add(kFinish, {.grid = ceil_div(columns, 32), .block = 8 * call[channels], .pdl = tokens > 0},
                 partials, static_cast<int>(runs), in.weights(call),
                 Accumulated{call.data(grad_fn), call.data(fn_addend)},
                 Accumulated{call.data(grad_gain), call.data(gain_addend)});
  }

  void reference(const Call& call) const override {
    const Numbers weights = in.rounded_weights(call);
    const std::size_t columns = call[in.fn].shape[1];
    Numbers dweights(weights.size());
    for (i64 t = 0; t < call[in.tokens.count]; ++t) {
      const Numbers x = read(call[in.residual], t), grad = read(call[grad_out], t),
                    a = read(call[products], t);
      // In f32, so that the rounding to tf32 falls the same way.
      const float scale =
          1 / std::sqrt(static_cast<float>(read(call[square_sums], t)[0]) / static_cast<float>(columns) +
                        call.narrow(in.rms_eps));
      Numbers dx = call.has(addend) ? read(call[addend], t) : Numbers(columns);
      for (std::size_t n = 0; n < grad.size(); ++n) {
        const double u = reference::round_to_tf32(grad[n] * scale);
        const double through_norm = grad[n] * a[n] * scale * scale * scale / static_cast<double>(columns);
        for (std::size_t k = 0; k < columns; ++k) {
          dx[k] += u * weights[n * columns + k] - through_norm * x[k];
          dweights[n * columns + k] += u * x[k];
        }
      }
      write(dx, call[grad_residual], t);
    }
    write_parameter_gradients(call, dweights);
  }

  /// A thread's columns: their weights and gradients must fit its registers.
  i64 run_of(const Plan& plan) const { return plan[channels] <= 32 ? 8 : 4; }
  i64 factor_bytes(const Plan& plan) const { return (round_up(plan[channels], 8) + 4) * 4; }
  i64 shared_bytes(const Plan& plan) const {
    return plan[stages] * kTileTokens *
           ((plan.has(addend) ? 2 : 1) * kThreads / 4 * run_of(plan) * 2 + factor_bytes(plan));
  }

  void write_parameter_gradients(const Call& call, const Numbers& dweights) const {
    const Numbers matrix = read(call[in.fn]);
    const Numbers gains =
        call.has(in.norm_weight) ? read(call[in.norm_weight]) : Numbers(call[in.fn].shape[1], 1);
    Numbers dfn = call.has(fn_addend) ? read(call[fn_addend]) : Numbers(matrix.size());
    Numbers dgains = call.has(gain_addend) ? read(call[gain_addend]) : Numbers(gains.size());
    for (std::size_t i = 0; i < matrix.size(); ++i) {
      dfn[i] += dweights[i] * gains[i % gains.size()];
      dgains[i % gains.size()] += dweights[i] * matrix[i];
    }
    write(dfn, call[grad_fn]);
    if (call.has(in.norm_weight)) write(dgains, call[grad_gain]);
  }
};

const Registered<NormFnBackward> kNormFnBackward;

}  // namespace
}  // namespace cukiln::mhc
