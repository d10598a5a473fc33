// What the prefill and decode of both rules share: their outputs and states.
#pragma once

#include "delta/tokens.hpp"

namespace cukiln::delta {

/// For signatures. Each operation refuses the states that only the other has.
inline const std::string kStates =
    "States states{initial_state, final_state, state_pool, state_indices, initial_state_indices, "
    "checkpoints, "
    "checkpoint_positions, checkpoint_indices, num_accepted_tokens, padding_slot, "
    "intermediate_states, saved}";

inline const std::string kPythonRest = "A_log, dt_bias, lower_bound, initial_state, final_state, cu_seqlens)";
inline const std::string kPythonSettings = "; output_final_state = None; state_dtype = None";

struct Sequences : Tokens {
  using Tokens::Tokens;

  void infer(Call& call) const;
  /// The part of `prepare` that both operations need.
  void check(const Plan& plan) const;
  void derive(Values& values) const;
  /// After the usual draws.
  void generate(const Call& call, host::Random& random) const;
  Cost cost(const Call& call) const;

  Problem problem_of(const Call& call, const Launches& launches) const;
  Slots slots_of(const Call& call, const Tensor& states, const Tensor& indices) const;
  /// Fills a table with different slots, and now and then -1.
  static void fill_slots(const TensorView& table, i64 slots, host::Random& random);

  Size num_slots = op.count("num_slots", "Slots of state_pool").optional();
  Type index_dtype = integer_dtype("index_dtype", "The dtype of slots and positions", DType::i32);
  Type state_dtype = op.option<DType>("state_dtype", "The dtype of states; that of any given one wins")
                         .one_of({DType::f32, DType::bf16})
                         .defaults_to(DType::f32);
  Size padding_slot =
      op.integer("padding_slot", "A slot that stands for none, as negative ones do").optional().per_call();
  Flag value_first = op.flag("state_v_first", "States are (value, key), not (key, value)", true);
  Flag writes_final = op.flag("output_final_state", "Write final_state");

  Tensor initial_state =
      op.input("initial_state", "Each sequence's state; zero if absent", state_dtype, states(num_sequences))
          .any_stride(0)
          .aligned(16)
          .optional();
  Tensor state_indices =
      op.input("state_indices", "Each sequence's slot in state_pool", index_dtype, {num_sequences})
          .any_strides()
          .optional();
  Tensor state_pool =
      op.inout("state_pool", "States by slot, updated in place", state_dtype, states(num_slots))
          .any_stride(0)
          .aligned(16)
          .optional();
  Tensor out = op.output("out", "Outputs", v).any_row_stride();
  Tensor final_state = op.output("final_state", "Each sequence's state after its last token", initial_state)
                           .any_stride(0)
                           .when(writes_final)
                           .shows(writes_final)
                           .shows(state_dtype)
                           .may_be(initial_state);
  Flag has_initial = initial_state.given(), has_pool = state_pool.given(),
       has_indices = state_indices.given();
};

}  // namespace cukiln::delta
