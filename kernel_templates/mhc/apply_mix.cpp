#include "mhc/reference.hpp"
#include "mhc/streams_operation.hpp"

namespace cukiln::mhc {
namespace {

using namespace detail;
using reference::Numbers;
using reference::read;
using reference::write;

class ApplyMixForward final : public StreamsOperation {
 public:
  ApplyMixForward() : StreamsOperation("mhc.pre_apply_mix_fwd", "Collapses the streams by a weighted sum") {}

  TensorField x = input("x", "The streams, (num_tokens, mhc_mult, hidden)");
  TensorField mix = input("mix", "Their weights, (num_tokens, mhc_mult)");
  TensorField out = output("out", "The sublayer's input, (num_tokens, hidden)");

  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override { infer_sizes(call, x); }

  void layout(Layouts& layouts) const override {
    state_streams(layouts, x);
    state_weights(layouts, mix);
    state_rows(layouts, out);
  }

  void prepare(Plan& plan) const override {
    add_run_kernel(plan, "mhc/apply_mix.cu", "apply_mix_fwd", plan.values().get_or(block_threads, 128));
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, over_runs(call, launches), StreamsArgument(call[x]), call[mix].data, call[out].data,
                 call[num_tokens]);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      write(reference::collapse(read(call[x], t), read(call[mix], t)), call[out], t);
    }
  }

  std::vector<std::string> examples() const override { return usual_examples(); }
};

class ApplyMixBackward final : public StreamsOperation {
 public:
  ApplyMixBackward() : StreamsOperation("mhc.pre_apply_mix_bwd", "The gradients of pre_apply_mix_fwd") {}

  TensorField grad_out = input("grad_out", "(num_tokens, hidden)");
  TensorField x = input("x", "The streams, (num_tokens, mhc_mult, hidden)");
  TensorField mix = input("mix", "Their weights, (num_tokens, mhc_mult)");
  TensorField addend = input("addend", "Added to grad_x, which it may be").optional();
  TensorField grad_x = output("grad_x", "The gradient of x").may_be(addend);
  TensorField grad_mix = output("grad_mix", "The gradient of mix");

  Field<bool> has_addend = presence("has_addend", addend);
  Field<std::int64_t> block_threads = thread_tunable();

  void infer(Call& call) const override { infer_sizes(call, x); }

  void layout(Layouts& layouts) const override {
    state_rows(layouts, grad_out);
    for (const TensorField& field : {x, grad_x}) state_streams(layouts, field);
    for (const TensorField& field : {mix, grad_mix}) state_weights(layouts, field);
    if (layouts[has_addend]) state_streams(layouts, addend);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t threads = threads_for(
        plan[hidden] / kStreamRun, plan.values().get_or(block_threads, plan[streams] <= 4 ? 512 : 256));
    plan.keep(threads);
    plan.add(0, "mhc/apply_mix.cu", "apply_mix_bwd", plan[streams], plan[hidden], plan[has_addend], threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = call[num_tokens], .block = launches.plan().kept<std::int64_t>()},
                 StreamsArgument(call[grad_out]), StreamsArgument(call[x]), call[mix].data,
                 StreamsArgument(call[addend]), call[grad_x].data, call[grad_mix].data);
  }

  void reference(const Call& call) const override {
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      const Numbers grad = read(call[grad_out], t), values = read(call[x], t), weights = read(call[mix], t);
      Numbers dx = call[has_addend] ? read(call[addend], t) : Numbers(values.size());
      Numbers dmix(weights.size());
      for (std::size_t i = 0; i < values.size(); ++i) {
        dx[i] += weights[i / grad.size()] * grad[i % grad.size()];
        dmix[i / grad.size()] += values[i] * grad[i % grad.size()];
      }
      write(dx, call[grad_x], t);
      write(dmix, call[grad_mix], t);
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    return tensor.index == grad_x.index() ? kRoundedToBf16 : host::Tolerance{.rms = 2e-6};
  }

  std::vector<std::string> examples() const override { return usual_examples(" has_addend=true"); }
};

const Registration kApplyMixForward = registration<ApplyMixForward>();
const Registration kApplyMixBackward = registration<ApplyMixBackward>();

}  // namespace

void pre_apply_mix_fwd(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& mix,
                       const TensorView& out) {
  run_with(runtime, stream, described<ApplyMixForward>(), {x, mix, out});
}

void pre_apply_mix_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const TensorView& x,
                       const TensorView& mix, const TensorView& addend, const TensorView& grad_x,
                       const TensorView& grad_mix) {
  run_with(runtime, stream, described<ApplyMixBackward>(), {grad_out, x, mix, addend, grad_x, grad_mix});
}

}  // namespace cukiln::mhc
