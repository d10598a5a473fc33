#include "conv/convolution.hpp"

namespace cukiln::conv {
namespace {

struct CausalUpdate final : Operation {
  Inputs in{*this};
  Pool pool{in};
  Tensor accepted = input("num_accepted_tokens",
                          "Makes the tokens drafts: one more than the first column to read", pool.indices)
                        .optional()
                        .integers(1, in.state_columns - in.width + 3);
  Tensor out = output("out", "Results", in.x).any_strides().may_be(in.x);

  CausalUpdate()
      : Operation("conv.causal_update",
                  "The same convolution as causal_fwd, for a few tokens of each sequence") {
    couple_rows();
    in.num_tokens.usual(1), in.batch.usual(128), in.channels.usual(12288), pool.indices.usually_given();
    cpp("(x, weight, bias, UpdateOptions options{activation, cu_seqlens}, out, UpdateStates "
        "states{state_pool, "
        "state_indices, num_accepted_tokens, padding_slot})");
    python("(x, state_pool, weight, bias, activation, state_indices); state_columns = None");
    examples({"num_tokens=1 batch=7 channels=200 num_slots=9 has_bias=true weight_dtype=f32",
              "num_tokens=20 channels=130 has_cu_seqlens=true num_sequences=11 num_slots=12 state_columns=11 "
              "has_num_accepted_tokens=true index_dtype=i64 offset_dtype=i64 state_dtype=f32",
              "num_tokens=3 batch=2 channels=5 width=2 state_columns=5 has_state_indices=false dtype=f16 "
              "activation=none"});
  }

  void infer(Call& call) const override {
    in.infer(call, {pool.states});
    require(call.has(pool.indices) || call[pool.num_slots] == call[in.num_sequences], "state_pool has ",
            call[pool.num_slots], " slots; without state_indices expected one for each sequence, ",
            call[in.num_sequences]);
    if (call.has(accepted) && !call.has(in.cu_seqlens))
      check_room_for_drafts(*this, call[in.width], call[in.state_columns], call[in.num_tokens]);
  }

  void prepare(Plan& plan) const override {
    in.check(plan);
    plan.add(0, "causal_update", plan[in.dtype], plan[in.weight_dtype], plan[in.state_dtype], plan[in.width],
             plan.has(in.activation), plan.has(accepted));
  }

  void bind(const Call& call, Launches& launches) const override {
    launches.add(0,
                 {.grid = {call[in.num_sequences], ceil_div(call[in.channels], kThreads)},
                  .block = kThreads,
                  .pdl = true},
                 in.convolution_of(call, launches),
                 UpdateArguments{tokens_of(call[out]), filter_states_of(call[pool.states]),
                                 pool.choice_of(call, pool.indices), table_of(call[accepted])});
  }

  void reference(const Call& call) const override {
    for (i64 sequence = 0; sequence < call[in.num_sequences]; ++sequence) {
      const TokenRange range = in.range_of(call, sequence);
      const auto taken =
          call.has(accepted) ? std::optional(entry_of(call[accepted], sequence)) : std::nullopt;
      if (!in.filter_of(call).update(range, call[pool.states], pool.slot_of(call, pool.indices, sequence),
                                     taken, call[out]))
        range.clear(call[out]);
    }
  }

  void derive(Values& values) const override {
    in.derive(values);
    values.set(pool.num_slots, values.get_or(pool.num_slots, values[in.num_sequences]));
  }

  void generate(const Call& call, host::Random& random) const override {
    Operation::generate(call, random);
    in.generate(call, random);
    pool.generate(call, random);
  }

  host::Tolerance tolerance(const Values& values, const TensorInfo& tensor) const override {
    return in.tolerance(values, tensor);
  }
  Cost cost(const Call& call) const override { return pool.cost(call); }
};

const Registered<CausalUpdate> kCausalUpdate;

}  // namespace
}  // namespace cukiln::conv
