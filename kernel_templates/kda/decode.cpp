#include <algorithm>

#include "kda/reference.hpp"

namespace cukiln::kda {
namespace {

using namespace detail;

class Decode final : public Description {
 public:
  Decode() : Description("kda.decode", "Kimi Delta Attention for a few tokens of each sequence, in f32") {
    num_tokens.usual(1);
    batch.usual(128);
    heads.usual(32);
    for (const auto& type : {dtype, g_dtype, beta_dtype}) type.one_of({DType::bf16, DType::f16, DType::f32});
    has_pool.usual(true);
  }

  TensorField accepted =
      input("num_accepted_tokens", "One more than the column of state_indices to read").optional();

  Size index_columns = count("index_columns", "Columns of state_indices, if it has a slot for each token")
                           .at_most(1 << 20)
                           .optional();
  Field<bool> beta_per_channel =
      inferred<bool>("beta_per_channel", "Whether beta has the shape of v").defaults_to(false);
  Field<bool> has_accepted = presence("has_num_accepted_tokens", accepted);
  Size warp_rows = tunable("warp_rows", "Rows of the state that a warp holds", {8, 16, 32});

  void infer(Call& call) const override {
    Description::infer(call);
    call.set(beta_per_channel, call[beta].rank == 4);
    if (call[state_indices].rank != 2) return;
    call.set(index_columns, call[state_indices].shape[1]);
    require(call[index_columns] > 0, "state_indices has no columns; expected at least 1");
  }

  void layout(Layouts& layouts) const override {
    Description::layout(layouts);
    const Extent sequences = layouts.extent(num_sequences);
    if (layouts[beta_per_channel]) {
      layouts
          .set(beta, layouts[beta_dtype],
               {layouts.extent(batch), layouts.extent(num_tokens), layouts[value_heads], layouts[head_size]})
          .any_row_stride();
    }
    if (layouts[has_indices] && layouts.values.has(index_columns)) {
      layouts.set(state_indices, layouts[index_dtype], {sequences, layouts.extent(index_columns)})
          .any_row_stride();
    }
    if (layouts[has_accepted]) layouts.set(accepted, layouts[index_dtype], {sequences}).any_strides();
  }

  void prepare(Plan& plan) const override {
    check(plan);
    require(plan[has_pool] || !plan[has_accepted], "num_accepted_tokens needs state_pool");
    const std::int64_t rows = plan.values().get_or(warp_rows, plan[value_first] ? 16 : 32);
    plan.keep(rows);
    plan.add(0, "kda/decode.cu", "kda_decode", plan[head_size], gate_argument(plan), plan[dtype],
             plan[g_dtype], plan[beta_dtype], plan[beta_per_channel], plan[state_dtype], plan[value_first],
             rows);
  }

  void bind(const Call& call, Launches& launches) const override {
    const std::int64_t bands = call[head_size] / launches.plan().kept<std::int64_t>();
    const std::int64_t block_warps = call[value_first] ? 1 : bands;
    const std::int64_t warps = call[num_sequences] * call[value_heads] * bands;
    require(warps < std::int64_t{1} << 31, call[num_sequences], " sequences are too many for one launch");
    launches.add(0, {.grid = warps / block_warps, .block = block_warps * 32, .pdl = true},
                 problem_of(call, launches), integers_of(call[accepted]), call[has_pool],
                 call.values.has(index_columns));
  }

  void derive(Values& values) const override {
    const std::int64_t sequences = values[values[is_packed] ? num_sequences : batch];
    if (values[has_pool] && !values.has(num_slots)) {
      values.set(num_slots, sequences * values.get_or(index_columns, 1));
    }
    Description::derive(values);
  }

  void generate(const Call& call, host::Random& random) const override {
    Description::generate(call, random);
    if (call[has_accepted]) random.fill_integers(call[accepted], 1, call.values.get_or(index_columns, 1) + 1);
  }

  void reference(const Call& call) const override {
    const std::int64_t columns = call.values.get_or(index_columns, 1);
    const TensorView& written = call[call[has_pool] ? state_pool : final_state];
    for_each_recurrence(*this, call, [&](Recurrence& recurrence) {
      const std::int64_t taken = call[has_accepted] ? recurrence.entry(call[accepted]) : 1;
      const bool found = taken >= 1 && taken <= columns &&
                         recurrence.read(call[call[has_pool] ? state_pool : initial_state],
                                         recurrence.entry(call[state_indices], taken - 1));
      if (call[has_pool] && !found) return recurrence.write_zero_outputs();
      for (std::int64_t position = 0; position < recurrence.length(); ++position) {
        recurrence.step(position);
        if (position < call[index_columns])
          recurrence.write(written, recurrence.entry(call[state_indices], position));
      }
      if (!call.values.has(index_columns)) recurrence.write(written, recurrence.entry(call[state_indices]));
    });
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    const DType type = values[tensor.index == out.index() ? dtype : state_dtype];
    return {.rms = type == DType::f32 ? 1e-5 : 3e-4};
  }

  std::vector<std::string> examples() const override {
    return {
        "num_tokens=1 batch=7 heads=2 num_slots=9",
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
        "num_tokens=5 batch=2 heads=2 has_state_pool=false has_A_log=false has_dt_bias=false scale=2",
    };
  }
};

const Registration kDecode = registration<Decode>();

}  // namespace

void decode(Runtime& runtime, Stream stream, const Inputs& inputs, const Options& options,
            const TensorView& out, const States& states) {
  const auto& op = described<Decode>();
  require(!states.initial_state_indices && !states.checkpoints && !states.checkpoint_positions &&
              !states.checkpoint_indices,
          "kda.decode: initial_state_indices and checkpoints are for kda.fwd");
  Call call(op);
  op.set_arguments(call, inputs, options, states);
  call.set(op.accepted, states.num_accepted_tokens);
  call.set(op.out, out);
  run(runtime, stream, call);
}

}  // namespace cukiln::kda
