#include "engram/gate.hpp"

namespace cukiln::engram {
namespace {

struct GateForward final : Operation {
  Tokens tokens{*this, stream_count(*this), hidden_size(*this)};
  Gate in{tokens};
  Real eps = real("eps", "Added to the mean squares").defaults_to(1e-20);
  Flag save = flag("save_for_backward", "Write the last four outputs", true);
  Tensor out = tokens.streams_out("output", "The new streams").may_be(in.x).within(kRoundedToBf16);
  Tensor dot =
      tokens.weights_out("dot", "The weighted product of stream and key").aligned(4).when(save).shows(save);
  Tensor gate_score = output("gate_score", "The gate", dot).when(save);
  Tensor rstd_x = output("rstd_x", "The inverse RMS of the stream", dot).when(save);
  Tensor rstd_k = output("rstd_k", "The inverse RMS of the key", dot).when(save);
  Size thread_runs = tunable("thread_runs", "Runs of eight columns for a thread", {1, 2, 4}).defaults_to(2);
  Size block_tokens = tunable("block_tokens", "Tokens that a block takes in turn", {1, 2, 4, 8});

  GateForward()
      : Operation("engram.engram_gate_fwd", "Adds a value to each stream, gated by its match with a key") {
    within({.rms = 2e-6});
    cpp("(GateInputs inputs{hidden_states, k, v, weight_fused, image_token_mask}, GateOptions options{eps, "
        "clamp_value, "
        "add_residual}, output, GateSaved saved{dot, gate_score, rstd_x, rstd_k} = {})");
    python("(hidden_states, k, v, weight_fused, eps, clamp_value, save_for_backward, *, out: output)");
    examples(
        {"num_tokens=37 hidden=1000",
         "num_tokens=515 hc_mult=3 hidden=8 add_residual=false clamp_value=0.5 has_image_token_mask=true",
         "num_tokens=600 hidden=72 has_image_token_mask=true",
         "num_tokens=3 hc_mult=2 hidden=16392 save_for_backward=false"});
  }

  void prepare(Plan& plan) const override {
    const i64 runs = plan[thread_runs];
    const i64 threads = threads_for(ceil_div(tokens.hidden(plan) / kStreamRun, runs), 512);
    plan.keep(threads);
    plan.add(0, "engram_gate_fwd", plan[tokens.streams], tokens.hidden(plan), plan[in.add_residual],
             plan.has(in.mask), threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 in_turn = launches.plan().get_or(block_tokens, call[tokens.count] < 512 ? 1 : 2);
    launches.add(
        0,
        {.grid = ceil_div(call[tokens.count], in_turn) * call[tokens.streams], .block = launches.kept<i64>()},
        streams_of(call[in.x]), streams_of(call[in.k]), streams_of(call[in.v]), call.data(in.weights),
        call.data(in.mask), call.data(out),
        Saved{call.data(dot), call.data(gate_score), call.data(rstd_x), call.data(rstd_k)}, call.narrow(eps),
        call.narrow(in.clamp_value), call[tokens.count], static_cast<int>(in_turn));
  }

  void reference(const Call& call) const override {
    const host::Elements stream(call[in.x]), value(call[in.v]), result(call[out]);
    for (i64 t = 0; t < call[tokens.count]; ++t) {
      for (int m = 0; m < call[tokens.streams]; ++m) {
        const double gate = score(call, t, m);
        for (int h = 0; h < tokens.hidden(call); ++h) {
          result.set((call[in.add_residual] ? stream.get(t, m, h) : 0) + gate * value.get(t, h), t, m, h);
        }
      }
    }
  }

  Cost cost(const Call& call) const override {
    return {Operation::cost(call).bytes - in.unread_bytes(call, call[tokens.streams] + 1)};
  }

  /// Writes one stream's dot, gate_score, rstd_x and rstd_k, where they are present, and
  /// returns the gate.
  double score(const Call& call, i64 t, int m) const {
    const host::Elements stream(call[in.x]), key(call[in.k]), w(call[in.weights]);
    const auto columns = static_cast<double>(tokens.hidden(call));
    double x_squares = 0, k_squares = 0, product = 0;
    for (int h = 0; h < tokens.hidden(call); ++h) {
      const double a = stream.get(t, m, h), b = key.get(t, m, h);
      x_squares += a * a;
      k_squares += b * b;
      product += a * b * w.get(m, h);
    }
    const double rho = 1 / std::sqrt(x_squares / columns + call[eps]);
    const double kappa = 1 / std::sqrt(k_squares / columns + call[eps]);
    const double z = product * rho * kappa / std::sqrt(columns);
    const double gate = sigmoid_of(std::copysign(std::sqrt(std::max(std::abs(z), call[in.clamp_value])), z));
    const double kept = is_masked(call, in.mask, t) ? 0 : 1;
    if (call[save]) {
      call.elements(dot).set(kept * product, t, m);
      call.elements(gate_score).set(kept * gate, t, m);
      call.elements(rstd_x).set(kept * rho, t, m);
      call.elements(rstd_k).set(kept * kappa, t, m);
    }
    return kept * gate;
  }
};

const Registered<GateForward> kGateForward;

}  // namespace
}  // namespace cukiln::engram
