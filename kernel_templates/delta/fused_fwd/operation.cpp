#include "common/filters.hpp"
#include "delta/fwd/scan.hpp"
#include "delta/reference.hpp"

namespace cukiln::delta {
namespace {

/// Rows `first` to `first + count` along one axis.
TensorView slice(TensorView view, int axis, i64 first, i64 count) {
  if (!view) return view;
  view.data = static_cast<char*>(view.data) + first * view.strides[axis] * size_of(view.dtype);
  view.shape[axis] = count;
  return view;
}

/// As (batch, tokens, channels).
TensorView head_of(const TensorView& view, i64 head) {
  return {slice(view, 2, head, 1).data,
          view.dtype,
          {view.shape[0], view.shape[1], view.shape[3]},
          {view.strides[0], view.strides[1], 1}};
}

struct FusedFwd : Operation {
  static constexpr int kAdvance = Scan::kVariants;

  Sequences in;
  Size channels =
      size("channels", "Of q, k and v together").derived((2 * in.heads + in.value_heads) * in.head_size);
  Size width = filter_width(*this);
  Size conv_columns = count("conv_columns", "Columns of a convolution's state").at_most(1 << 16).optional();
  Type conv_dtype = inferred<DType>("conv_weight_dtype", "The dtype of conv_weight and conv_bias")
                        .one_of({DType::bf16, DType::f16, DType::f32})
                        .defaults_to(DType::bf16);
  Type conv_state_dtype = inferred<DType>("conv_state_dtype", "The dtype of conv_pool: that of q, or f32")
                              .optional()
                              .derived(in.dtype);

  Tensor conv_weight = input("conv_weight", "Filters, which SiLU follows", conv_dtype, {channels, width})
                           .aligned(16)
                           .normal(0, 0.5);
  Tensor conv_bias = input("conv_bias", "Added before SiLU", conv_dtype, {channels}).aligned(16).optional();
  Tensor conv_pool = inout("conv_pool", "The convolution's states, in the slots of state_pool",
                           or_else(conv_state_dtype, in.dtype), {in.num_slots, channels, conv_columns})
                         .any_strides()
                         .when(in.has_pool)
                         .within({});
  Tensor initial_indices =
      input("initial_state_indices", "The slots to read, if not state_indices", in.state_indices).optional();

  FusedFwd(Rule rule, const char* name, const char* summary) : Operation(name, summary), in(*this, rule) {
    couple_rows();
    within({.rms = 0.006});
    in.set_usual_heads(32), in.num_tokens.usual(2048), in.batch.usual(4);
    Scan::limit_dtypes(in);
    cpp("(" + kInputs + ", Filter filter{conv_weight, conv_bias, conv_pool}, Options options, out, " +
        kStates + ", workspace)");
    cpp("*_workspace_bytes(Inputs inputs, Filter filter, Options options, " + kStates + " = {})");
    python("(q, k, v, g, beta, conv_weight, scale, out, A_log, dt_bias, lower_bound) -> out" +
           kPythonSettings);
    examples({"num_tokens=70 batch=2 heads=2 has_initial_state=true output_final_state=true",
              "num_tokens=150 heads=1 value_heads=2 has_cu_seqlens=true num_sequences=19 has_state_pool=true "
              "has_initial_state_indices=true conv_weight_dtype=f32 conv_columns=4 lower_bound=none",
              "num_tokens=40 batch=2 heads=3 head_size=64 width=3 dtype=f16 conv_weight_dtype=f16 "
              "has_conv_bias=true "
              "has_state_pool=true conv_state_dtype=f32 allow_neg_eigval=true"});
  }

  DType state_type(const Values& values) const { return values.get_or(conv_state_dtype, values[in.dtype]); }

  void infer(Call& call) const override {
    in.infer(call);
    const i64 needed = (2 * call[in.heads] + call[in.value_heads]) * call[in.head_size];
    require(call[channels] == needed, "conv_weight has ", call[channels], " rows; expected ", needed,
            ", one for each channel of q, k and v");
    call.set(conv_state_dtype, call.has(conv_pool) ? call[conv_pool].dtype : call[in.dtype]);
    if (!call.has(conv_pool)) return;
    check_filter_states(*this, call[width], call.ranked(conv_pool, 3).shape[2], call[in.dtype],
                        state_type(call));
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan[in.has_pool] || !plan.has(initial_indices), "initial_state_indices needs state_pool");
    scan_of(plan).list_filtered(
        plan, device_type("Filter", plan[conv_dtype], state_type(plan), plan[width], plan.has(conv_bias)));
    if (plan[in.has_pool])
      plan.add(kAdvance, "advance_filter_states", plan[in.head_size], plan[in.dtype], state_type(plan));
  }

  void bind(const Call& call, Launches& launches) const override {
    Problem problem = in.problem_of(call, launches);
    if (call.has(initial_indices)) problem.initial.indices = Sequences::integers_of(call[initial_indices]);
    const Filtering filtering{{call.data(conv_weight), call.data(conv_bias)},
                              filter_states_of(call[conv_pool]),
                              call.narrow(in.heads)};
    scan_of(launches.plan()).bind_filtered(call, launches, problem, filtering);
    if (!call[in.has_pool]) return;
    launches.add(kAdvance,
                 {.grid = {call[in.num_sequences], call[channels] / call[in.head_size]},
                  .block = call[in.head_size],
                  .pdl = true},
                 problem, filtering);
  }

  void derive(Values& values) const override {
    in.derive(values);
    if (values[in.has_pool]) values.set(conv_columns, values.get_or(conv_columns, values[width] - 1));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
    // Every third sequence is new.
    for (i64 sequence = 0; call.has(initial_indices) && sequence < call[in.num_sequences]; ++sequence)
      call.elements(initial_indices)
          .set(sequence % 3 == 1 ? -1 : call.elements(in.state_indices).get(sequence), sequence);
  }

  /// -1 for none.
  i64 slot_of(const Call& call, const Tensor& table, i64 sequence) const {
    if (!call.has(table)) return -1;
    return slot_in(call[table], sequence, call[in.num_slots], call.values.get_or(in.padding_slot, -1));
  }

  /// One head, whose channels begin at `first`.
  void convolve(const Call& call, const TensorView& x, i64 first, const TensorView& out) const {
    const i64 size = call[in.head_size], columns = call.values.get_or(conv_columns, call[width] - 1);
    const HostFilter filter{x, slice(call[conv_weight], 0, first, size),
                            slice(call[conv_bias], 0, first, size), true};
    const TensorView pool = slice(call[conv_pool], 1, first, size);
    for (i64 sequence = 0; sequence < call[in.num_sequences]; ++sequence) {
      const TokenRange range(call[in.cu_seqlens], call[in.num_tokens], sequence);
      const i64 read =
          slot_of(call, call.has(initial_indices) ? initial_indices : in.state_indices, sequence);
      const i64 written = slot_of(call, in.state_indices, sequence);
      for (i64 channel = 0; channel < size; ++channel) {
        const std::vector<double> inputs = filter.inputs(range, channel, pool, read, 0, columns);
        filter.convolve(range, channel, inputs, out);
        for (i64 column = 0; written >= 0 && column < columns; ++column)
          host::Elements(pool).set(inputs[range.length() + column], written, channel, column);
      }
    }
  }

  void reference(const Call& call) const override {
    Call convolved = call;
    std::vector<std::uint16_t> values(call[in.batch] * call[in.num_tokens] * call[channels] + 1);
    std::array<TensorView, 3> results;
    auto* result = results.data();
    for (i64 channel = 0; const Tensor& tensor : {in.q, in.k, in.v}) {
      *result = call[tensor].at(&values[call[in.batch] * call[in.num_tokens] * channel]);
      result->pack();
      for (i64 head = 0; head < result->shape[2]; ++head, channel += call[in.head_size])
        convolve(call, head_of(call[tensor], head), channel, head_of(*result, head));
      convolved.set(tensor, *result++);
    }
    for_each_recurrence(in, convolved, [&](Recurrence& recurrence) {
      recurrence.read(convolved[call[in.has_pool] ? in.state_pool : in.initial_state],
                      recurrence.entry(call[call.has(initial_indices) ? initial_indices : in.state_indices]));
      for (i64 position = 0; position < recurrence.length(); ++position) recurrence.step(position);
      recurrence.write(convolved[call[in.has_pool] ? in.state_pool : in.final_state],
                       recurrence.entry(call[in.state_indices]));
    });
  }

  Cost cost(const Call& call) const override { return in.cost(call); }

  Scan scan_of(const Plan& plan) const {
    return {in, Scan::Kind::outputs, plan[in.state_dtype], plan[in.value_first], !in.has_scalar_gate};
  }
};

struct KdaFusedFwd final : FusedFwd {
  KdaFusedFwd()
      : FusedFwd(Rule::kda, "kda.fused_fwd",
                 "The convolution and kda.fwd in one pass, for even batches that fill the GPU") {}
};

struct GdnFusedFwd final : FusedFwd {
  GdnFusedFwd()
      : FusedFwd(Rule::gdn, "gdn.fused_fwd",
                 "The convolution and gdn.fwd in one pass, for even batches that fill the GPU") {}
};

const Registered<KdaFusedFwd> kKdaFusedFwd;
const Registered<GdnFusedFwd> kGdnFusedFwd;

}  // namespace
}  // namespace cukiln::delta
