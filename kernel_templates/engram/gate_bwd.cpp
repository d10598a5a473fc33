#include "engram/gate_operation.hpp"

namespace cukiln::engram {
namespace {

using namespace detail;

/// The host's side of `GateInputs` in gate_bwd.cu.
struct GateArgument {
  StreamsArgument grad_out, x, k, v;
  const void *weights, *dot, *gate_score, *rstd_x, *rstd_k;
};

class GateBackward final : public GateOperation {
 public:
  GateBackward() : GateOperation("engram.engram_gate_bwd", "The gradients of engram_gate_fwd") {}

  TensorField grad_out = input("grad_out", "The gradient of the output");
  TensorField dot = input("dot", "From engram_gate_fwd, (num_tokens, hc_mult)");
  TensorField gate_score = input("gate_score", "From engram_gate_fwd");
  TensorField rstd_x = input("rstd_x", "From engram_gate_fwd");
  TensorField rstd_k = input("rstd_k", "From engram_gate_fwd");
  TensorField grad_x = output("grad_hidden_states", "The gradient of hidden_states");
  TensorField grad_k = output("grad_k", "The gradient of k");
  TensorField grad_v = output("grad_v", "The gradient of v");
  TensorField grad_w = output("grad_w_partial", "Rows that add up to the gradient of weight_fused");

  Field<std::int64_t> num_partials =
      option<std::int64_t>("num_partials", "Rows of grad_w_partial; best the SM count")
          .per_call()
          .at_least(1)
          .at_most(65536)
          .usual(132);
  Field<std::int64_t> most_stages = tunable("stages", "The most rows on their way to a block", {2, 3, 4, 6});

  void layout(Layouts& layouts) const override {
    state_inputs(layouts);
    for (const TensorField& field : {grad_out, grad_x, grad_k}) state_streams(layouts, field);
    for (const TensorField& saved : {dot, gate_score, rstd_x, rstd_k})
      state_weights(layouts, saved).aligned(4);
    state_rows(layouts, grad_v);
    layouts.set(grad_w, DType::f32, {layouts.extent(num_partials), layouts[streams], layouts[hidden]})
        .aligned(16);
  }

  void prepare(Plan& plan) const override {
    const std::int64_t runs = ceil_div(plan[hidden], 512 * kStreamRun);
    const std::int64_t threads = threads_for(plan[hidden] / kStreamRun, 512);
    // The size of the kernel's `Shared`.
    const auto shared_bytes = [&](std::int64_t stages) {
      const std::int64_t rows = 3 * stages + 1 + ceil_div(stages - 1, plan[streams]) + 2 * plan[streams];
      return rows * runs * threads * 16 + 2304;
    };
    std::int64_t stages = plan.values().get_or(most_stages, plan[hidden] < 3072 ? 4 : 2);
    while (stages >= 2 && shared_bytes(stages) > plan.max_shared_bytes()) --stages;
    // A thread has registers for the weight gradients of eight runs.
    if (runs <= 2 && runs * plan[streams] <= 8 && stages >= 2) {
      plan.keep(LaunchConfig{.block = threads, .shared_bytes = shared_bytes(stages)});
      plan.add(0, "engram/gate_bwd.cu", "engram_gate_bwd", plan[streams], plan[hidden], plan[add_residual],
               threads, runs, stages);
    } else {
      plan.keep(LaunchConfig{.block = threads});
      plan.add(0, "engram/gate_bwd.cu", "engram_gate_bwd_wide", plan[streams], plan[hidden],
               plan[add_residual], threads);
    }
  }

  void bind(const Call& call, Launches& launches) const override {
    LaunchConfig config = launches.plan().kept<LaunchConfig>();
    config.grid = call[num_partials];
    launches.add(0, config,
                 GateArgument{StreamsArgument(call[grad_out]), StreamsArgument(call[x]),
                              StreamsArgument(call[k]), StreamsArgument(call[v]), call[weights].data,
                              call[dot].data, call[gate_score].data, call[rstd_x].data, call[rstd_k].data},
                 std::array{call[grad_x].data, call[grad_k].data, call[grad_v].data, call[grad_w].data},
                 static_cast<float>(call[clamp_value]), call[num_tokens],
                 static_cast<int>(tokens_per_row(call)));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    // Any plausible scores will do, since they are used as passed.
    random.fill_normal(call[dot], 0, std::sqrt(static_cast<double>(call[hidden])));
    random.fill_uniform(call[gate_score], 0.1, 0.9);
    random.fill_uniform(call[rstd_x], 0.8, 1.2);
    random.fill_uniform(call[rstd_k], 0.8, 1.2);
  }

  void reference(const Call& call) const override {
    const host::Elements grad(call[grad_out]), gate(call[gate_score]), dv(call[grad_v]);
    host::Random::fill(call[grad_w], [] { return 0.0; });
    for (std::int64_t t = 0; t < call[num_tokens]; ++t) {
      for (int m = 0; m < call[streams]; ++m) reference_of_stream(call, t, m);
      for (int h = 0; h < call[hidden]; ++h) {
        double sum = 0;
        for (int m = 0; m < call[streams]; ++m) sum += double{gate.get(t, m)} * grad.get(t, m, h);
        dv.set(sum, t, h);
      }
    }
  }

  host::Tolerance tolerance(const Values& /*values*/, const TensorInfo& tensor) const override {
    return tensor.index == grad_w.index() ? host::Tolerance{.rms = 5e-6} : kRoundedToBf16;
  }

  std::vector<std::string> examples() const override {
    return {"num_tokens=75 hidden=1000 num_partials=2",
            "num_tokens=9 hc_mult=8 hidden=264 num_partials=7 add_residual=false clamp_value=0.5",
            "num_tokens=11 hc_mult=1 hidden=4104 num_partials=2",
            "num_tokens=5 hc_mult=2 hidden=8200 num_partials=3"};
  }

 private:
  std::int64_t tokens_per_row(const Call& call) const {
    return ceil_div(call[num_tokens], call[num_partials]);
  }

  void reference_of_stream(const Call& call, std::int64_t t, int m) const {
    const host::Elements grad(call[grad_out]), stream(call[x]), key(call[k]), value(call[v]),
        w(call[weights]);
    const host::Elements dx(call[grad_x]), dk(call[grad_k]), dw(call[grad_w]);
    const auto saved = [&](const TensorField& field) {
      return double{host::Elements(call[field]).get(t, m)};
    };
    const double d = saved(dot), g = saved(gate_score), rho = saved(rstd_x), kappa = saved(rstd_k);
    const auto columns = static_cast<double>(call[hidden]);
    const double scale = rho * kappa / std::sqrt(columns);
    double q = 0;
    for (int h = 0; h < call[hidden]; ++h) q += double{grad.get(t, m, h)} * value.get(t, h);
    const bool clamped = d == 0 || std::abs(d) * scale < call[clamp_value];
    const double delta = clamped ? 0 : q * g * (1 - g) * std::sqrt(scale / std::abs(d)) / 2;
    const std::int64_t row = t / tokens_per_row(call);
    for (int h = 0; h < call[hidden]; ++h) {
      const double a = stream.get(t, m, h), b = key.get(t, m, h);
      const double direct = call[add_residual] ? grad.get(t, m, h) : 0;
      dx.set(direct + delta * (b * w.get(m, h) - a * d * rho * rho / columns), t, m, h);
      dk.set(delta * (a * w.get(m, h) - b * d * kappa * kappa / columns), t, m, h);
      dw.set(dw.get(row, m, h) + delta * a * b, row, m, h);
    }
  }
};

const Registration kGateBackward = registration<GateBackward>();

}  // namespace

void engram_gate_bwd(Runtime& runtime, Stream stream, const TensorView& grad_out, const GateInputs& inputs,
                     const GateSaved& saved, const GateOptions& options, const GateGradients& gradients) {
  const auto& op = described<GateBackward>();
  Call call = call_with(op, {inputs.hidden_states, inputs.k, inputs.v, inputs.weight_fused, grad_out,
                             saved.dot, saved.gate_score, saved.rstd_x, saved.rstd_k, gradients.hidden_states,
                             gradients.k, gradients.v, gradients.w_partial});
  call.set(op.clamp_value, options.clamp_value);
  call.set(op.add_residual, options.add_residual);
  call.set(op.num_partials, call.ranked(op.grad_w, 3).shape[0]);
  run(runtime, stream, call);
}

}  // namespace cukiln::engram
