#include "mhc/mixes.hpp"

namespace cukiln::mhc {
namespace {

struct ApplyMixForward final : Operation {
  Tokens tokens = stream_tokens(*this);
  Tensor x = tokens.streams_in("x", "The streams");
  Tensor mix = tokens.weights_in("mix", "Their weights");
  Tensor out = tokens.rows_out("out", "The sublayer's input");
  Size block_threads = thread_tunable(*this).defaults_to(128);

  ApplyMixForward() : Operation("mhc.pre_apply_mix_fwd", "Collapses the streams by a weighted sum") {
    examples(usual_examples());
  }

  void prepare(Plan& plan) const override {
    plan.add(0, "apply_mix_fwd", plan[tokens.streams], tokens.hidden(plan), plan[block_threads]);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, tokens.over_runs(call, launches.plan()[block_threads]), streams_of(call[x]),
                 call.data(mix), call.data(out), call[tokens.count]);
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      write(reference::collapse(read(call[x], t), read(call[mix], t)), call[out], t);
    }
  }
};

struct ApplyMixBackward final : Operation {
  Tokens tokens = stream_tokens(*this);
  Tensor grad_out = tokens.rows_in("grad_out", "The gradient of the sublayer's input");
  Tensor x = tokens.streams_in("x", "The streams");
  Tensor mix = tokens.weights_in("mix", "Their weights");
  Tensor addend = tokens.streams_in("addend", "Added to grad_x").optional();
  Tensor grad_x = tokens.streams_out("grad_x", "The gradient of x").may_be(addend).within(kRoundedToBf16);
  Tensor grad_mix = tokens.weights_out("grad_mix", "The gradient of mix").within({.rms = 2e-6});
  Size block_threads = thread_tunable(*this);

  ApplyMixBackward() : Operation("mhc.pre_apply_mix_bwd", "The gradients of pre_apply_mix_fwd") {
    cpp("(grad_out, x, mix, addend, grad_x, grad_mix)");
    examples(usual_examples(" has_addend=true"));
  }

  void prepare(Plan& plan) const override {
    const i64 threads = threads_for(tokens.hidden(plan) / kStreamRun,
                                    plan.get_or(block_threads, plan[tokens.streams] <= 4 ? 512 : 256));
    plan.keep(threads);
    plan.add(0, "apply_mix_bwd", plan[tokens.streams], tokens.hidden(plan), plan.has(addend), threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0, {.grid = call[tokens.count], .block = launches.kept<i64>()}, streams_of(call[grad_out]),
                 streams_of(call[x]), call.data(mix), streams_of(call[addend]), call.data(grad_x),
                 call.data(grad_mix));
  }

  void reference(const Call& call) const override {
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      const Numbers grad = read(call[grad_out], t), values = read(call[x], t), weights = read(call[mix], t);
      Numbers dx = call.has(addend) ? read(call[addend], t) : Numbers(values.size());
      Numbers dmix(weights.size());
      for (std::size_t i = 0; i < values.size(); ++i) {
        dx[i] += weights[i / grad.size()] * grad[i % grad.size()];
        dmix[i / grad.size()] += values[i] * grad[i % grad.size()];
      }
      write(dx, call[grad_x], t);
      write(dmix, call[grad_mix], t);
    }
  }
};

const Registered<ApplyMixForward> kApplyMixForward;
const Registered<ApplyMixBackward> kApplyMixBackward;

}  // namespace
}  // namespace cukiln::mhc
