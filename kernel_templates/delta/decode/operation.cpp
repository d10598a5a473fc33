#include "delta/reference.hpp"

namespace cukiln::delta {
namespace {

struct Decode : Operation {
  Sequences in;
  Size index_columns = count("index_columns", "Columns of state_indices, if it has a slot for each token")
                           .at_most(1 << 20)
                           .optional();
  Flag beta_per_channel =
      inferred<bool>("beta_per_channel", "Whether beta has the shape of v").defaults_to(false);
  Tensor accepted =
      input("num_accepted_tokens", "One more than the column of state_indices to read", in.state_indices)
          .optional()
          .integers(1, or_else(index_columns, 1) + 1);
  Size warp_rows = tunable("warp_rows", "Rows of the state that a warp holds", {8, 16, 32});

  Decode(Rule rule, const char* name, const char* summary) : Operation(name, summary), in(*this, rule) {
    couple_rows();
    in.out.may_be(in.v);
    in.num_tokens.usual(1), in.batch.usual(128), in.set_usual_heads(32), in.has_pool.usual(true);
    for (const Type& type : {in.dtype, in.g_dtype, in.beta_dtype})
      type.one_of({DType::bf16, DType::f16, DType::f32});
    in.beta.or_when(beta_per_channel, in.beta_dtype, {in.batch, in.num_tokens, in.value_heads, in.head_size})
        .any_row_stride();
    in.state_indices.or_when(is_set(index_columns), in.index_dtype, {in.num_sequences, index_columns})
        .any_row_stride();
    cpp("(" + kInputs + ", Options options, out, " + kStates + ")");
    python("(q, k, v, g, beta, scale, out, " + kPythonRest + " -> out" + kPythonSettings);
    examples({"num_tokens=1 batch=7 heads=2 num_slots=9",
              "num_tokens=4 batch=6 heads=1 value_heads=2 index_columns=4 num_slots=30 "
              "has_num_accepted_tokens=true "
              "lower_bound=none state_v_first=false index_dtype=i64",
              "num_tokens=20 heads=3 head_size=64 has_cu_seqlens=true num_sequences=11 index_columns=3 "
              "num_slots=40 "
              "dtype=f16 g_dtype=f16 beta_dtype=f16 state_dtype=bf16 allow_neg_eigval=true",
              "num_tokens=9 heads=2 head_size=64 has_cu_seqlens=true num_sequences=8 has_state_pool=false "
              "has_initial_state=true output_final_state=true dtype=f32 g_dtype=f32 beta_dtype=f32 "
              "beta_per_channel=true "
              "use_gate_in_kernel=false use_beta_sigmoid_in_kernel=false use_qk_l2norm_in_kernel=false "
              "state_v_first=false",
              "num_tokens=5 batch=2 heads=2 has_state_pool=false has_A_log=false has_dt_bias=false scale=2"});
  }

  void infer(Call& call) const override {
    in.infer(call);
    call.set(beta_per_channel, call[in.beta].rank == 4);
    if (call[in.state_indices].rank != 2) return;
    call.set(index_columns, call[in.state_indices].shape[1]);
    require(call[index_columns] > 0, "state_indices has no columns; expected at least 1");
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan[in.has_pool] || !plan.has(accepted), "num_accepted_tokens needs state_pool");
    const i64 rows = plan.get_or(warp_rows, plan[in.value_first] ? 16 : 32);
    plan.keep(rows);
    plan.add(0, "delta_decode", plan[in.head_size], in.gate_argument(plan), in.has_scalar_gate,
             plan[in.dtype], plan[in.g_dtype], plan[in.beta_dtype], plan[beta_per_channel],
             plan[in.state_dtype], plan[in.value_first], rows);
  }

  void bind(const Call& call, Launches& launches) const override {
    const i64 bands = call[in.head_size] / launches.kept<i64>();
    const i64 block_warps = call[in.value_first] ? 1 : bands;
    const i64 warps = call[in.num_sequences] * (call[in.value_heads] * bands + 1);
    require(warps < i64{1} << 31, call[in.num_sequences], " sequences are too many for one launch");
    launches.add(0, {.grid = ceil_div(warps, block_warps), .block = block_warps * 32, .pdl = true},
                 in.problem_of(call, launches), Sequences::integers_of(call[accepted]), call[in.has_pool],
                 call.has(index_columns));
  }

  void derive(Values& values) const override {
    const i64 sequences = values[values[in.is_packed] ? in.num_sequences : in.batch];
    if (values[in.has_pool] && !values.has(in.num_slots)) {
      values.set(in.num_slots, sequences * values.get_or(index_columns, 1));
    }
    in.derive(values);
  }

  void reference(const Call& call) const override {
    const i64 columns = call.values.get_or(index_columns, 1);
    const TensorView& written = call[call[in.has_pool] ? in.state_pool : in.final_state];
    for_each_recurrence(in, call, [&](Recurrence& recurrence) {
      const i64 taken = call.has(accepted) ? recurrence.entry(call[accepted]) : 1;
      const bool found = taken >= 1 && taken <= columns &&
                         recurrence.read(call[call[in.has_pool] ? in.state_pool : in.initial_state],
                                         recurrence.entry(call[in.state_indices], taken - 1));
      if (call[in.has_pool] && !found) return recurrence.write_zero_outputs();
      for (i64 position = 0; position < recurrence.length(); ++position) {
        recurrence.step(position);
        if (position < call[index_columns])
          recurrence.write(written, recurrence.entry(call[in.state_indices], position));
      }
      if (!call.has(index_columns)) recurrence.write(written, recurrence.entry(call[in.state_indices]));
    });
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    const DType type = values[tensor.index == in.out.index() ? in.dtype : in.state_dtype];
    return {.rms = type == DType::f32 ? 1e-5 : 3e-4};
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
  }
  Cost cost(const Call& call) const override { return in.cost(call); }
};

struct KdaDecode final : Decode {
  KdaDecode()
      : Decode(Rule::kda, "kda.decode", "Kimi Delta Attention for a few tokens of each sequence, in f32") {}
};

struct GdnDecode final : Decode {
  GdnDecode() : Decode(Rule::gdn, "gdn.decode", "Gated DeltaNet for a few tokens of each sequence, in f32") {}
};

const Registered<KdaDecode> kKdaDecode;
const Registered<GdnDecode> kGdnDecode;

}  // namespace
}  // namespace cukiln::delta
