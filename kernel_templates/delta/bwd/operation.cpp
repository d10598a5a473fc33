#include "delta/bwd/arguments.cuh"
#include "delta/bwd/fields.hpp"
#include "delta/fwd/scan.hpp"

namespace cukiln::delta {
namespace {

struct Bwd : Operation {
  enum Variant { kTable = Scan::kVariants, kGradients, kParameters };

  BackwardFields in;
  ScanSettings settings{in};

  Bwd(Rule rule, const char* name, const char* summary) : Operation(name, summary), in(*this, rule) {
    couple_rows();
    within({.rms = 0.008});
    in.set_usual_heads(32);
    in.num_tokens.usual(8192), in.batch.usual(1);
    Scan::limit_dtypes(in);
    cpp("(" + kInputs +
        ", BackwardOptions options{scale, lower_bound, use_qk_l2norm_in_kernel, use_gate_in_kernel, "
        "use_beta_sigmoid_in_kernel, allow_neg_eigval, state_v_first, piece_tokens}, BackwardInputs "
        "backward{grad_out, grad_final_state, initial_state, saved}, "
        "Gradients gradients{grad_q, grad_k, grad_v, grad_g, grad_beta, grad_A_log, grad_dt_bias, "
        "grad_initial_state}, workspace)");
    cpp("*_workspace_bytes(Inputs inputs, BackwardOptions options, BackwardInputs backward)");
    python("(grad_out, q, k, v, g, beta)");
    examples(
        {"num_tokens=100 batch=2 heads=6",
         "num_tokens=500 heads=1 value_heads=3 has_cu_seqlens=true num_sequences=5 offset_dtype=i32 "
         "piece_tokens=48",
         "num_tokens=200 heads=3 head_size=64 dtype=f16 g_dtype=f32 beta_dtype=f32 use_gate_in_kernel=false "
         "use_beta_sigmoid_in_kernel=false use_qk_l2norm_in_kernel=false state_v_first=false "
         "has_initial_state=false"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    for (const Tensor& state : {in.initial_state, in.grad_final}) {
      if (call.has(state)) call.set(in.state_dtype, call[state].dtype);
    }
    Scan::check_saved(in, call, in.saved);
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    if (!plan.has(in.saved)) scan_of(plan, Scan::Kind::saving).list(plan);
    scan_of(plan, Scan::Kind::reverse).list(plan);
    const i64 size = plan[in.head_size];
    if (plan[in.is_packed])
      plan.add(kTable, {"delta_table", "table.cu"}, size, gates(plan), plan[in.g_dtype], plan[in.beta_dtype]);
    plan.add(kGradients, {"delta_gradients", "gradients.cu"},
             device_type("GradientConfig", size, in.has_scalar_gate, in.gate_argument(plan), plan[in.dtype],
                         plan[in.g_dtype], plan[in.beta_dtype], overlaps(plan)));
    if (has_parameters(plan)) plan.add(kParameters, {"delta_parameters", "parameters.cu"}, gates(plan));
  }

  void bind(const Call& call, Launches& launches) const override {
    const Plan& plan = launches.plan();
    const i64 stretches = Scan::stretches(in, call, call[in.is_packed]), size = call[in.head_size];
    const i64 records = stretches * call[in.value_heads];
    require(records <= 1 << 30, "the call has ", records,
            " stretches of 64 tokens over all heads; expected at most ", 1 << 30);
    const i64 blocks = std::min(stretches * call[in.heads], 128 / size * launches.sm_count());
    const auto take_records = [&](i64 rows) {
      return launches.workspace(records * rows * size * size_of(call[in.dtype]));
    };
    void* const saved = call.has(in.saved) ? call.data(in.saved) : take_records(size + kStretchTokens);
    void* const state_gradients = take_records(size);
    const auto rows_of = [&](const Tensor& field) { return Tokens::rows_of(call[field]); };
    const bool is_grouped = call[in.heads] != call[in.value_heads];
    const Gradients gradients{
        rows_of(in.grad_out),
        rows_of(in.grad_q),
        rows_of(in.grad_k),
        rows_of(in.grad_v),
        rows_of(in.grad_g),
        rows_of(in.grad_beta),
        saved,
        state_gradients,
        call[in.is_packed] ? launches.workspace<Stretch>(stretches * i64{sizeof(Stretch)}) : nullptr,
        has_parameters(plan) ? launches.workspace<float>(records * 2 * gates(plan) * 4) : nullptr,
        is_grouped ? launches.workspace<float>(blocks * 2 * kStretchTokens * size * 4) : nullptr,
        static_cast<int>(stretches),
        call.narrow(in.heads)};

    Problem problem = in.problem_of(call, launches);
    if (call[in.is_packed])
      launches.add(kTable, {.grid = stretches + 1, .block = kTableThreads}, problem, gradients);
    // The forward scan's output is not wanted, and the reverse scan's is the next kernel's input.
    problem.out = gradients.v;
    if (!call.has(in.saved)) {
      problem.initial = states_of(call[in.initial_state]);
      scan_of(plan, Scan::Kind::saving).bind(call, launches, settings, problem, call[in.v], {.data = saved});
    }
    problem.v = gradients.out;
    problem.initial = states_of(call[in.grad_final]);
    problem.final = states_of(call[in.grad_initial]);
    scan_of(plan, Scan::Kind::reverse)
        .bind(call, launches, settings, problem, call[in.grad_out], {.data = state_gradients});
    launches.add(
        kGradients,
        {.grid = blocks, .block = 2 * size, .shared_bytes = shared_bytes(plan, overlaps(plan)), .pdl = true},
        problem, gradients);
    if (has_parameters(plan)) {
      launches.add(kParameters, {.grid = call[in.value_heads], .block = kParameterThreads, .pdl = true},
                   gradients, call.data(in.grad_dt_bias), call.data(in.grad_a_log));
    }
  }

  void derive(Values& values) const override {
    in.derive(values);
    if (values[in.saved.given()])
      values.set(in.num_stretches,
                 values.get_or(in.num_stretches, Scan::stretches(in, values, values[in.is_packed])));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
  }

  void reference(const Call& call) const override { differentiate_on_host(in, call); }

  Cost cost(const Call& call) const override {
    Cost total = Operation::cost(call);
    total.flops = 12 * static_cast<double>(call[in.v].numel() * call[in.head_size]);
    return total;
  }

  static Slots states_of(const TensorView& view) {
    return {view.data, view.strides[0], view.shape[0], {}, -1};
  }
  Scan scan_of(const Plan& plan, Scan::Kind kind) const {
    return {in, kind, plan[in.state_dtype], plan[in.value_first]};
  }
  bool has_parameters(const Plan& plan) const { return plan[in.has_a_log] || plan[in.has_dt_bias]; }
  i64 gates(const Plan& plan) const { return in.has_scalar_gate ? 1 : plan[in.head_size]; }

  i64 shared_bytes(const Plan& plan, bool has_both_phases) const {
    const i64 elements = kStretchTokens * plan[in.head_size], values = 3 * elements * size_of(plan[in.dtype]);
    const i64 keys =
        elements * (2 * size_of(plan[in.dtype]) + (in.has_scalar_gate ? 0 : size_of(plan[in.g_dtype])));
    return kGradientNoteBytes + (has_both_phases ? values + keys : std::max(values, keys));
  }
  bool overlaps(const Plan& plan) const { return shared_bytes(plan, true) <= plan.max_shared_bytes(); }
};

struct KdaBwd final : Bwd {
  KdaBwd() : Bwd(Rule::kda, "kda.bwd", "The gradients of kda.fwd") {}
};

struct GdnBwd final : Bwd {
  GdnBwd() : Bwd(Rule::gdn, "gdn.bwd", "The gradients of gdn.fwd") {}
};

const Registered<KdaBwd> kKdaBwd;
const Registered<GdnBwd> kGdnBwd;

}  // namespace
}  // namespace cukiln::delta
