#include "mhc/projection.hpp"
#include "mhc/reference.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

class NormFnBackward final : public NormFnOperation {
 public:
  NormFnBackward() : NormFnOperation("mhc.pre_norm_fn_bwd", "The gradients of pre_norm_fn_fwd") {}

  TensorField grad_out = input("grad_out", "The gradient of the logits, (num_tokens, channels)");
  TensorField products = input("products", "From pre_norm_fn_fwd");
  TensorField square_sums = input("square_sums", "From pre_norm_fn_fwd");
  TensorField addend = input("addend", "Added to grad_residual, which it may be").optional();
  TensorField fn_addend = input("fn_addend", "Added to grad_fn, which it may be").optional();
  TensorField gain_addend =
      input("norm_weight_addend", "Added to grad_norm_weight, which it may be").optional();
  TensorField grad_residual = output("grad_residual", "The gradient of residual").may_be(addend);
  TensorField grad_fn = output("grad_fn", "The gradient of fn").may_be(fn_addend);
  TensorField grad_gain =
      output("grad_norm_weight", "The gradient of norm_weight").optional().may_be(gain_addend);

  Field<bool> has_addend = presence("has_addend", addend);
  Field<bool> has_fn_addend = presence("has_fn_addend", fn_addend);
  Field<bool> has_gain_addend = presence("has_norm_weight_addend", gain_addend);
  Field<std::int64_t> most_blocks =
      tunable("blocks", "Blocks to cut the residual into", {132, 264, 396, 792});
  Field<std::int64_t> stages = tunable("stages", "Tiles of tokens in a block's shared memory", {3, 4, 5});

  void layout(Layouts& layouts) const override {
    for (const TensorField& field : {residual, grad_residual}) state_streams(layouts, field);
    state_parameters(layouts, layouts[channels], fn, norm_weight);
    for (const TensorField& field : {grad_out, products}) state_logits(layouts, field);
    layouts.set(square_sums, DType::f32, {layouts.extent(num_tokens)});
    const std::int64_t columns = layouts[streams] * layouts[hidden];
    if (layouts[has_addend]) state_streams(layouts, addend);
    // Trainers keep these at any offset of one flat buffer.
    layouts.set(grad_fn, DType::f32, {layouts[channels], columns});
    if (layouts[has_norm_weight]) layouts.set(grad_gain, DType::f32, {columns});
    if (layouts[has_fn_addend]) layouts.set(fn_addend, DType::f32, {layouts[channels], columns});
    if (layouts[has_gain_addend]) layouts.set(gain_addend, DType::f32, {columns});
  }

  void prepare(Plan& plan) const override {
    require(plan[has_norm_weight] || !plan[has_gain_addend], "norm_weight_addend needs norm_weight");
    const std::int64_t columns = plan[streams] * plan[hidden];
    constexpr const char* kPath = "mhc/norm_fn_bwd.cu";
    plan.add(kScale, kPath, "scale_gradients", columns, plan[channels], kThreads);
    plan.add(kProject, kPath, "project_gradients", plan[streams], plan[hidden], plan[channels],
             plan[has_addend], run_of(plan), kThreads, stages_of(plan));
    plan.add(kFinish, kPath, "finish_weight_gradients", columns, plan[channels]);
  }

  void bind(const Call& call, Launches& launches) const override {
    const Plan& plan = launches.plan();
    const std::int64_t tokens = call[num_tokens], columns = call[streams] * call[hidden];
    const std::int64_t factor_bytes = (round_up(call[channels], 8) + 4) * 4;
    const std::int64_t strips = ceil_div(columns, kThreads / 4 * run_of(plan));
    // Not from the SM count, which would then decide the order of the sums.
    const std::int64_t most_runs = std::max<std::int64_t>(plan.values().get_or(most_blocks, 396) / strips, 1);
    const std::int64_t run_tokens =
        std::max(round_up(ceil_div(tokens, most_runs), kTileTokens), 4 * kTileTokens);
    const std::int64_t runs = ceil_div(tokens, run_tokens);
    const std::int64_t stage_bytes =
        kTileTokens * ((call[has_addend] ? 2 : 1) * kThreads / 4 * run_of(plan) * 2 + factor_bytes);
    void* factors = launches.workspace(tokens * factor_bytes);
    void* partials = launches.workspace(most_runs * call[channels] * columns * 4);

    launches.add(kScale, {.grid = ceil_div(tokens * 8, kThreads), .block = kThreads}, call[grad_out].data,
                 call[products].data, call[square_sums].data, factors, static_cast<float>(call[rms_eps]),
                 tokens);
    launches.add(kProject,
                 {.grid = {strips, runs},
                  .block = kThreads,
                  .shared_bytes = stages_of(plan) * stage_bytes,
                  .pdl = true},
                 StreamsArgument(call[residual]), StreamsArgument(call[addend]), weights_of(call), factors,
                 call[grad_residual].data, partials, tokens, static_cast<int>(run_tokens));
    launches.add(kFinish, {.grid = ceil_div(columns, 32), .block = 8 * call[channels], .pdl = tokens > 0},
                 partials, static_cast<int>(runs), weights_of(call),
                 std::array{call[grad_fn].data, call[fn_addend].data},
                 std::array{call[grad_gain].data, call[gain_addend].data});
  }

  void generate(const Call& call, host::Random& random) const override {
    NormFnOperation::generate(call, random);
    const auto columns = static_cast<double>(call[fn].shape[1]);
    random.fill_uniform(call[square_sums], 0.5 * columns, 2 * columns);
  }

  void reference(const Call& call) const override {
    const Numbers weights = reference::projection_weights(call[fn], call[norm_weight]);
    const std::size_t columns = call[fn].shape[1];
    Numbers dweights(weights.size());
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers x = read(call[residual], t), grad = read(call[grad_out], t), a = read(call[products], t);
      // In f32, so that the rounding to tf32 falls the same way.
      const float scale =
          1 / std::sqrt(static_cast<float>(read(call[square_sums], t)[0]) / static_cast<float>(columns) +
                        static_cast<float>(call[rms_eps]));
      Numbers dx = call[has_addend] ? read(call[addend], t) : Numbers(columns);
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

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    return tensor.index == grad_residual.index() ? kRoundedToBf16 : host::Tolerance{.rms = 1e-5};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=150 hidden=520 has_norm_weight=true has_addend=true",
            "num_tokens=19 mhc_mult=2 hidden=264 channels=3 has_fn_addend=true",
            "num_tokens=40 mhc_mult=8 hidden=8 has_norm_weight=true has_norm_weight_addend=true"};
  }

 private:
  enum Variant { kScale, kProject, kFinish };
  static constexpr std::int64_t kThreads = 128;

  /// A thread's columns: their weights and gradients must fit its registers.
  std::int64_t run_of(const Plan& plan) const { return plan[channels] <= 32 ? 8 : 4; }
  std::int64_t stages_of(const Plan& plan) const { return plan.values().get_or(stages, 3); }

  void write_parameter_gradients(const Call& call, const Numbers& dweights) const {
    const Numbers matrix = read(call[fn]);
    const Numbers gains = call[has_norm_weight] ? read(call[norm_weight]) : Numbers(call[fn].shape[1], 1);
    Numbers dfn = call[has_fn_addend] ? read(call[fn_addend]) : Numbers(matrix.size());
    Numbers dgains = call[has_gain_addend] ? read(call[gain_addend]) : Numbers(gains.size());
    for (std::size_t i = 0; i < matrix.size(); ++i) {
      dfn[i] += dweights[i] * gains[i % gains.size()];
      dgains[i % gains.size()] += dweights[i] * matrix[i];
    }
    write(dfn, call[grad_fn]);
    if (call[has_norm_weight]) write(dgains, call[grad_gain]);
  }
};

const Registration kNormFnBackward = registration<NormFnBackward>();

}  // namespace

void pre_norm_fn_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& residual,
                     const Parameters& parameters, const ProjectionSaved& saved, const Options& options,
                     const ProjectionGradients& addends, const ProjectionGradients& gradients,
                     Workspace workspace) {
  const auto& op = described<NormFnBackward>();
  Call call = call_with(op,
                        {residual, parameters.fn, parameters.norm_weight, grad_out, saved.products,
                         saved.square_sums, addends.residual, addends.fn, addends.norm_weight,
                         gradients.residual, gradients.fn, gradients.norm_weight},
                        workspace);
  call.set(op.rms_eps, options.rms_eps);
  run(runtime, stream, call);
}

}  // namespace cukiln::mhc
