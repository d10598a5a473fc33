#include "engram/gate.hpp"

namespace cukiln::engram {
namespace {

struct GateBackward final : Operation {
  Tokens tokens{*this, stream_count(*this), hidden_size(*this)};
  Gate in{tokens};
  Size num_partials =
      integer("num_partials", "Rows of grad_w_partial, each one block's work; best the SM budget")
          .per_call()
          .between(1, 65536)
          .usual(132);
  Tensor grad_out = tokens.streams_in("grad_out", "The gradient of the output");
  // Any plausible scores will do, since they are used as passed.
  Tensor dot = tokens.weights_in("dot", "From engram_gate_fwd")
                   .aligned(4)
                   .drawn([this](const TensorView& view, const Call& call, host::Random& random) {
                     random.fill_normal(view, 0, std::sqrt(static_cast<double>(tokens.hidden(call))));
                   });
  Tensor gate_score = input("gate_score", "From engram_gate_fwd", dot).uniform(0.1, 0.9);
  Tensor rstd_x = input("rstd_x", "From engram_gate_fwd", dot).uniform(0.8, 1.2);
  Tensor rstd_k = input("rstd_k", "From engram_gate_fwd", dot).uniform(0.8, 1.2);
  Tensor grad_x = output("grad_hidden_states", "The gradient of hidden_states", in.x);
  Tensor grad_k = output("grad_k", "The gradient of k", in.k).any_stride(0);
  Tensor grad_v = output("grad_v", "The gradient of v", in.v).any_stride(0);
  Tensor grad_w = output("grad_w_partial", "Rows that add up to the gradient of weight_fused", DType::f32,
                         {num_partials, tokens.streams, tokens.hidden})
                      .aligned(16)
                      .shows(num_partials)
                      .within({.rms = 5e-6});
  Size most_stages = tunable("stages", "The most rows on their way to a block", {2, 3, 4, 6});

  GateBackward() : Operation("engram.engram_gate_bwd", "The gradients of engram_gate_fwd") {
    within(kRoundedToBf16);
    cpp("(grad_out, GateInputs inputs, GateSaved saved, GateOptions options, "
        "GateGradients gradients{hidden_states: grad_hidden_states, k: grad_k, v: grad_v, w_partial: "
        "grad_w_partial})");
    python(
        "(grad_out, hidden_states, k, v, weight_fused, dot, gate_score, rstd_x, rstd_k, clamp_value);"
        "num_partials = _calls.sm_budget() if grad_w_partial is None else None");
    examples({"num_tokens=75 hidden=1000 num_partials=2",
              "num_tokens=9 hc_mult=8 hidden=264 num_partials=7 add_residual=false clamp_value=0.5",
              "num_tokens=75 hidden=200 hc_mult=3 num_partials=2 has_image_token_mask=true",
              "num_tokens=11 hc_mult=1 hidden=4104 num_partials=2",
              "num_tokens=5 hc_mult=2 hidden=8200 num_partials=3 has_image_token_mask=true"});
  }

  void prepare(Plan& plan) const override {
    const i64 runs = ceil_div(tokens.hidden(plan), 512 * kStreamRun);
    const i64 threads = threads_for(tokens.hidden(plan) / kStreamRun, 512);
    const auto shared_bytes = [&](i64 stages) {
      const i64 rows = 3 * stages + 1 + ceil_div(stages - 1, plan[tokens.streams]) + 2 * plan[tokens.streams];
      return rows * runs * threads * 16 + 2304;
    };
    i64 stages = plan.get_or(most_stages, tokens.hidden(plan) < 3072 ? 4 : 2);
    while (stages >= 2 && shared_bytes(stages) > plan.max_shared_bytes()) --stages;
    // A thread has registers for the weight gradients of eight runs.
    if (runs <= 2 && runs * plan[tokens.streams] <= 8 && stages >= 2) {
      plan.keep(LaunchConfig{.block = threads, .shared_bytes = shared_bytes(stages)});
      plan.add(0, "engram_gate_bwd", plan[tokens.streams], tokens.hidden(plan), plan[in.add_residual],
               plan.has(in.mask), threads, runs, stages, shared_bytes(stages));
    } else {
      plan.keep(LaunchConfig{.block = threads});
      plan.add(0, "engram_gate_bwd_wide", plan[tokens.streams], tokens.hidden(plan), plan[in.add_residual],
               plan.has(in.mask), threads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    LaunchConfig config = launches.kept<LaunchConfig>();
    config.grid = call[num_partials];
    launches.add(0, config,
                 GateData<>{streams_of(call[grad_out]), streams_of(call[in.x]), streams_of(call[in.k]),
                            streams_of(call[in.v]), call.data(in.weights), call.data(dot),
                            call.data(gate_score), call.data(rstd_x), call.data(rstd_k), call.data(in.mask)},
                 GateGradientsData{call.data(grad_x), call.data(grad_k), call.data(grad_v), call.data(grad_w),
                                   call[grad_k].strides[0], call[grad_v].strides[0]},
                 call.narrow(in.clamp_value), call[tokens.count], static_cast<int>(tokens_per_row(call)));
  }

  void reference(const Call& call) const override {
    const host::Elements grad(call[grad_out]), gate(call[gate_score]), dv(call[grad_v]);
    host::Random::fill(call[grad_w], [] { return 0.0; });
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      for (int m = 0; m < call[tokens.streams]; ++m) reference_of_stream(call, t, m);
      for (int h = 0; h < tokens.hidden(call); ++h) {
        double sum = 0;
        for (int m = 0; m < call[tokens.streams]; ++m) sum += double{gate.get(t, m)} * grad.get(t, m, h);
        dv.set(is_masked(call, in.mask, t) ? 0 : sum, t, h);
      }
    }
  }

  Cost cost(const Call& call) const override {
    return {Operation::cost(call).bytes - in.unread_bytes(call, 2 * call[tokens.streams] + 1)};
  }

  i64 tokens_per_row(const Call& call) const { return ceil_div(call[tokens.count], call[num_partials]); }

  void reference_of_stream(const Call& call, i64 t, int m) const {
    const host::Elements grad(call[grad_out]), stream(call[in.x]), key(call[in.k]), value(call[in.v]),
        w(call[in.weights]);
    const host::Elements dx(call[grad_x]), dk(call[grad_k]), dw(call[grad_w]);
    const auto saved = [&](const Tensor& field) { return double{call.elements(field).get(t, m)}; };
    const double d = saved(dot), g = saved(gate_score), rho = saved(rstd_x), kappa = saved(rstd_k);
    const auto columns = static_cast<double>(tokens.hidden(call));
    const double scale = rho * kappa / std::sqrt(columns);
    double q = 0;
    for (int h = 0; h < tokens.hidden(call); ++h) q += double{grad.get(t, m, h)} * value.get(t, h);
    const bool clamped = d == 0 || std::abs(d) * scale < call[in.clamp_value];
    const double delta = clamped ? 0 : q * g * (1 - g) * std::sqrt(scale / std::abs(d)) / 2;
    const i64 row = t / tokens_per_row(call);
    for (int h = 0; h < tokens.hidden(call); ++h) {
      const double a = stream.get(t, m, h), b = key.get(t, m, h);
      const double direct = call[in.add_residual] ? grad.get(t, m, h) : 0;
      if (is_masked(call, in.mask, t)) {
        dx.set(direct, t, m, h), dk.set(0, t, m, h);
        continue;
      }
      dx.set(direct + delta * (b * w.get(m, h) - a * d * rho * rho / columns), t, m, h);
      dk.set(delta * (a * w.get(m, h) - b * d * kappa * kappa / columns), t, m, h);
      dw.set(dw.get(row, m, h) + delta * a * b, row, m, h);
    }
  }
};

const Registered<GateBackward> kGateBackward;

}  // namespace
}  // namespace cukiln::engram
