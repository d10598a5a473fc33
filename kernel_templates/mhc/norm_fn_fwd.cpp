#include "mhc/projection.hpp"
#include "mhc/reference.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

/// The host's side of `MakeLogits` in finishers.cuh.
struct MakeLogitsArgument {
  void *logits, *products, *square_sums;
  float rms_eps;
};

class NormFnForward final : public NormFnOperation {
 public:
  NormFnForward()
      : NormFnOperation("mhc.pre_norm_fn_fwd", "Projects the RMS-normalised streams to mix logits") {}

  TensorField out = output("out", "Logits, (num_tokens, channels)");
  TensorField products = output("products", "The logits before normalisation").optional();
  TensorField square_sums = output("square_sums", "Each token's sum of squares").optional();

  Field<bool> save = option<bool>("save_for_backward", "Write the last two outputs").defaults_to(true);
  Tunables tunables = declare_tunables();

  void layout(Layouts& layouts) const override {
    state_streams(layouts, residual);
    state_parameters(layouts, layouts[channels], fn, norm_weight);
    state_logits(layouts, out);
    if (!layouts[save]) return;
    state_logits(layouts, products);
    layouts.set(square_sums, DType::f32, {layouts.extent(num_tokens)});
  }

  void prepare(Plan& plan) const override {
    plan.keep(
        tunables.plan(plan, {plan[streams], plan[hidden], plan[channels]},
                      concat("MakeLogits<", plan[streams], ",", plan[hidden], ",", plan[channels], ">")));
  }

  void bind(const Call& call, Launches& launches) const override {
    const auto& projector = launches.plan().kept<Projector>();
    const ProjectionCall tensors{call[residual], call[fn], call[norm_weight]};
    const MakeLogitsArgument finisher{call[out].data, call[products].data, call[square_sums].data,
                                      static_cast<float>(call[rms_eps])};
    projector.fits_one_pass(launches) ? projector.launch_one_pass(launches, tensors, finisher)
                                      : projector.launch_passes(launches, tensors, finisher);
  }

  void reference(const Call& call) const override {
    const Numbers weights = reference::projection_weights(call[fn], call[norm_weight]);
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const reference::Projected projected =
          reference::project(read(call[residual], t), weights, call[rms_eps]);
      write(projected.logits, call[out], t);
      if (!call[save]) continue;
      write(projected.products, call[products], t);
      write({projected.square_sum}, call[square_sums], t);
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& /*tensor*/) const override {
    return {.relative = 1e-5, .absolute = 1e-5};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=150 hidden=520 has_norm_weight=true",
            "num_tokens=19 mhc_mult=2 hidden=2568 channels=35", "num_tokens=2500 hidden=2304 channels=4",
            "num_tokens=40 mhc_mult=8 hidden=8 save_for_backward=false"};
  }
};

const Registration kNormFnForward = registration<NormFnForward>();

}  // namespace

void pre_norm_fn_fwd(Runtime& runtime, Stream stream, const TensorView& residual,
                     const Parameters& parameters, const Options& options, const TensorView& out,
                     const ProjectionSaved& saved, Workspace workspace) {
  const auto& op = described<NormFnForward>();
  Call call =
      call_with(op, {residual, parameters.fn, parameters.norm_weight, out, saved.products, saved.square_sums},
                workspace);
  call.set(op.rms_eps, options.rms_eps);
  call.set(op.save, static_cast<bool>(saved.products));
  run(runtime, stream, call);
}

}  // namespace cukiln::mhc
