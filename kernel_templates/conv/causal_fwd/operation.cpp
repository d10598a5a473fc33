#include "conv/convolution.hpp"

namespace cukiln::conv {
namespace {

struct CausalForward final : Operation {
  enum Variant { kAnyLayout, kRuns };
  /// One channel of that many tokens is two sectors, where tokens are adjacent.
  static constexpr i64 kAnyLayoutTokens = 32;

  Inputs in{*this};
  Pool pool{in};
  Flag writes_final = flag("output_final_state", "Write final_state");

  Size tile_tokens = tunable("tile_tokens", "Tokens that a thread holds", {8, 12, 16}).defaults_to(12);
  Size blocks_on_sm = tunable("blocks_on_sm", "Blocks that an SM should hold", {6, 7, 8});

  Tensor initial_state = input("initial_state", "Each sequence's earlier inputs; zero if absent",
                               in.state_dtype, in.states(in.num_sequences))
                             .any_strides()
                             .optional();
  Tensor initial_indices =
      input("initial_state_indices", "The slots to read, if not state_indices", pool.indices).optional();
  Tensor out = output("out", "Results", in.x).any_strides();
  Tensor final_state = output("final_state", "Each sequence's latest inputs", initial_state)
                           .any_strides()
                           .when(writes_final)
                           .shows(writes_final)
                           .may_be(initial_state);

  CausalForward()
      : Operation("conv.causal_fwd", "A short causal convolution of each channel, over whole sequences") {
    couple_rows();
    pool.states.optional();
    cpp("(x, weight, bias, ForwardOptions options{activation, cu_seqlens}, out, ForwardStates "
        "states{initial_state, "
        "final_state, state_pool, state_indices, initial_state_indices, padding_slot})");
    python("(x, weight, bias, activation)");
    examples(
        {"num_tokens=150 channels=328 has_bias=true has_cu_seqlens=true num_sequences=31 has_state_pool=true "
         "has_initial_state_indices=true weight_dtype=f32",
         "num_tokens=2 batch=3 channels=36 width=3 dtype=f32 weight_dtype=f32 activation=none "
         "has_initial_state=true output_final_state=true state_columns=5",
         "num_tokens=70 batch=2 channels=37 width=2 dtype=f16 weight_dtype=f16 output_final_state=true"});
  }

  void infer(Call& call) const override { in.infer(call, {final_state, initial_state, pool.states}); }

  void prepare(Plan& plan) const override {
    in.check(plan);
    require(plan.has(pool.states) == plan.has(pool.indices), "state_pool and state_indices need each other");
    require(plan.has(pool.states) || !plan.has(initial_indices), "initial_state_indices needs state_pool");
    require(!plan.has(pool.states) || !(plan.has(initial_state) || plan[writes_final]),
            "state_pool takes the place of initial_state and final_state");
    const i64 run = in.run_channels(plan);
    plan.keep(run);
    // As many as fit without spills.
    const i64 on_sm = plan.has(in.bias) ? 6 : 7;
    plan.add(kAnyLayout, "causal_fwd", in.run_type(plan, 1), kAnyLayoutTokens, 4);
    if (run > 1)
      plan.add(kRuns, "causal_fwd", in.run_type(plan, run), plan[tile_tokens],
               plan.get_or(blocks_on_sm, on_sm));
  }

  void bind(const Call& call, Launches& launches) const override {
    const bool has_runs = in.allows_runs(call, launches.kept<i64>(), {in.x, out});
    const i64 tiles = call[in.batch] * ceil_div(call[in.num_tokens],
                                                has_runs ? launches.plan()[tile_tokens] : kAnyLayoutTokens);
    const i64 blocks = ceil_div(call[in.num_sequences] + tiles, kThreads / kWarp) *
                       ceil_div(call[in.channels], kWarp * (has_runs ? launches.kept<i64>() : 1));
    require(blocks * kThreads / kWarp < i64{1} << 31, "x is too large for one launch");
    const bool has_pool = call.has(pool.states);
    launches.add(
        has_runs ? kRuns : kAnyLayout, {.grid = blocks, .block = kThreads, .pdl = true},
        in.convolution_of(call, launches),
        ForwardArguments{tokens_of(call[out]), filter_states_of(call[has_pool ? pool.states : initial_state]),
                         filter_states_of(call[has_pool ? pool.states : final_state]),
                         pool.choice_of(call, read_slots(call)), pool.choice_of(call, pool.indices)});
  }

  const Tensor& read_slots(const Call& call) const {
    return call.has(initial_indices) ? initial_indices : pool.indices;
  }

  void reference(const Call& call) const override {
    const HostFilter filter = in.filter_of(call);
    const TensorView& before = call[call.has(pool.states) ? pool.states : initial_state];
    const TensorView& after = call[call.has(pool.states) ? pool.states : final_state];
    const i64 columns = call[in.state_columns];
    clear(call[out]);
    for (i64 sequence = 0; sequence < call[in.num_sequences]; ++sequence) {
      const TokenRange range = in.range_of(call, sequence);
      const i64 read = pool.slot_of(call, read_slots(call), sequence),
                written = pool.slot_of(call, pool.indices, sequence);
      for (i64 channel = 0; channel < call[in.channels]; ++channel) {
        const std::vector<double> inputs = filter.inputs(range, channel, before, read, 0, columns);
        filter.convolve(range, channel, inputs, call[out]);
        for (i64 column = 0; after && written >= 0 && column < columns; ++column)
          host::Elements(after).set(inputs[range.length() + column], written, channel, column);
      }
    }
  }

  void derive(Values& values) const override {
    in.derive(values);
    values.set(pool.indices.given(), values[pool.states.given()]);
    if (values[pool.states.given()])
      values.set(pool.num_slots, values.get_or(pool.num_slots, values[in.num_sequences] + 2));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
    pool.generate(call, random);
    // Every third sequence is new.
    for (i64 sequence = 0; call.has(initial_indices) && sequence < call[in.num_sequences]; ++sequence)
      call.elements(initial_indices)
          .set(sequence % 3 == 1 ? -1 : call.elements(pool.indices).get(sequence), sequence);
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return in.tolerance(values, tensor);
  }
  Cost cost(const Call& call) const override { return pool.cost(call); }
};

const Registered<CausalForward> kCausalForward;

}  // namespace
}  // namespace cukiln::conv
