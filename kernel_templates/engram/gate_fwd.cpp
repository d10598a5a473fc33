#include "engram/gate_operation.hpp"

namespace cukiln::engram {
namespace {

using namespace detail;

class GateForward final : public GateOperation {
 public:
  GateForward()
      : GateOperation("engram.engram_gate_fwd",
                      "Adds a value to each stream, gated by its match with a key") {}

  TensorField out = output("output", "The new streams").may_be(x);
  TensorField dot = output("dot", "The weighted product of stream and key, (num_tokens, hc_mult)").optional();
  TensorField gate_score = output("gate_score", "The gate").optional();
  TensorField rstd_x = output("rstd_x", "The inverse RMS of the stream").optional();
  TensorField rstd_k = output("rstd_k", "The inverse RMS of the key").optional();

  Field<double> eps = option<double>("eps", "Added to the mean squares").defaults_to(1e-20);
  Field<bool> save = option<bool>("save_for_backward", "Write the last four outputs").defaults_to(true);
  Field<std::int64_t> thread_runs = tunable("thread_runs", "Runs of eight columns for a thread", {1, 2, 4});
  Field<std::int64_t> block_tokens =
      tunable("block_tokens", "Tokens that a block takes in turn", {1, 2, 4, 8});

  void layout(Layouts& layouts) const override {
    state_inputs(layouts);
    state_streams(layouts, out);
    if (!layouts[save]) return;
    for (const TensorField& saved : {dot, gate_score, rstd_x, rstd_k})
      state_weights(layouts, saved).aligned(4);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t runs = plan.values().get_or(thread_runs, 2);
    const std::int64_t threads = threads_for(ceil_div(plan[hidden] / kStreamRun, runs), 512);
    plan.keep(threads);
    plan.add(0, "engram/gate_fwd.cu", "engram_gate_fwd", plan[streams], plan[hidden], plan[add_residual],
             threads);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t tokens = launches.plan().values().get_or(block_tokens, call[num_tokens] < 512 ? 1 : 2);
    launches.add(0,
                 {.grid = ceil_div(call[num_tokens], tokens) * call[streams],
                  .block = launches.plan().kept<std::int64_t>()},
                 StreamsArgument(call[x]), StreamsArgument(call[k]), StreamsArgument(call[v]),
                 call[weights].data, call[out].data,
                 std::array{call[dot].data, call[gate_score].data, call[rstd_x].data, call[rstd_k].data},
                 static_cast<float>(call[eps]), static_cast<float>(call[clamp_value]), call[num_tokens],
                 static_cast<int>(tokens));
  }

  void reference(const Call& call) const override {
    const host::Elements stream(call[x]), value(call[v]), result(call[out]);
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      for (int m = 0; m < call[streams]; ++m) {
        const double gate = score(call, t, m);
        for (int h = 0; h < call[hidden]; ++h) {
          result.set((call[add_residual] ? stream.get(t, m, h) : 0) + gate * value.get(t, h), t, m, h);
        }
      }
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    return tensor.index == out.index() ? kRoundedToBf16 : host::Tolerance{.rms = 2e-6};
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=37 hidden=1000",
            "num_tokens=515 hc_mult=3 hidden=8 add_residual=false clamp_value=0.5",
            "num_tokens=3 hc_mult=2 hidden=16392 save_for_backward=false"};
  }

 private:
  /// Writes one stream's dot, gate_score, rstd_x and rstd_k, where they are present, and
  /// returns the gate.
  double score(const Call& call, std::int64_t t, int m) const {
    const host::Elements stream(call[x]), key(call[k]), w(call[weights]);
    const auto columns = static_cast<double>(call[hidden]);
    double x_squares = 0, k_squares = 0, product = 0;
    for (int h = 0; h < call[hidden]; ++h) {
      const double a = stream.get(t, m, h), b = key.get(t, m, h);
      x_squares += a * a;
      k_squares += b * b;
      product += a * b * w.get(m, h);
    }
    const double rho = 1 / std::sqrt(x_squares / columns + call[eps]);
    const double kappa = 1 / std::sqrt(k_squares / columns + call[eps]);
    const double z = product * rho * kappa / std::sqrt(columns);
    const double gate = sigmoid_of(std::copysign(std::sqrt(std::max(std::abs(z), call[clamp_value])), z));
    if (call[save]) {
      host::Elements(call[dot]).set(product, t, m);
      host::Elements(call[gate_score]).set(gate, t, m);
      host::Elements(call[rstd_x]).set(rho, t, m);
      host::Elements(call[rstd_k]).set(kappa, t, m);
    }
    return gate;
  }
};

const Registration kGateForward = registration<GateForward>();

}  // namespace

void engram_gate_fwd(Runtime& runtime, Stream stream, const GateInputs& inputs, const GateOptions& options,
                     const TensorView& output, const GateSaved& saved) {
  const auto& op = described<GateForward>();
  Call call = call_with(op, {inputs.hidden_states, inputs.k, inputs.v, inputs.weight_fused, output, saved.dot,
                             saved.gate_score, saved.rstd_x, saved.rstd_k});
  call.set(op.eps, options.eps);
  call.set(op.clamp_value, options.clamp_value);
  call.set(op.add_residual, options.add_residual);
  call.set(op.save, static_cast<bool>(saved.dot));
  run(runtime, stream, call);
}

}  // namespace cukiln::engram
