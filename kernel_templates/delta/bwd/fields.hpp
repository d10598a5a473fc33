// The tensors of the backward pass, for its planner and its reference.
#pragma once

#include "delta/tokens.hpp"

namespace cukiln::delta {

struct BackwardFields : Tokens {
  using Tokens::Tokens;

  Tensor gradient_of(const char* name, const char* doc, const Tensor& tensor) const {
    return op.output(name, doc, tensor).any_row_stride().aligned(16);
  }

  Size num_stretches = op.count("num_stretches", "Records of saved").optional();
  Type state_dtype = op.inferred<DType>("state_dtype", "The dtype of states and their gradients")
                         .one_of({DType::f32, DType::bf16})
                         .defaults_to(DType::f32);
  Flag value_first = op.flag("state_v_first", "States are (value, key), not (key, value)", true);

  Tensor grad_out = by_token("grad_out", "The gradient of the outputs", dtype, value_heads);
  Tensor grad_final = op.input("grad_final_state", "The gradient of the final states; zero if absent",
                               state_dtype, states(num_sequences))
                          .any_stride(0)
                          .aligned(16)
                          .optional()
                          .usually_given();
  Tensor initial_state = op.input("initial_state", "Each sequence's state; zero if absent", grad_final)
                             .any_stride(0)
                             .aligned(16)
                             .optional()
                             .usually_given();
  Tensor saved =
      op.input("saved", "From fwd; without it, the forward pass is repeated", dtype, records(num_stretches))
          .aligned(16)
          .optional();
  Tensor grad_q = gradient_of("grad_q", "The gradient of q", q);
  Tensor grad_k = gradient_of("grad_k", "The gradient of k", k);
  Tensor grad_v = gradient_of("grad_v", "The gradient of v", v);
  // A scalar gate's gradient shares one sum over the whole state among a stretch's tokens, and so its error.
  Tensor grad_g = has_scalar_gate
                      ? op.output("grad_g", "The gradient of g", g).any_row_stride().within({.rms = 0.02})
                      : gradient_of("grad_g", "The gradient of g", g);
  Tensor grad_beta = op.output("grad_beta", "The gradient of beta", beta).any_row_stride();
  // Each is one sum with cancellation, so rounding does not average out over a few heads.
  Tensor grad_a_log =
      op.output("grad_A_log", "The gradient of A_log", a_log).when(has_a_log).within({.rms = 0.03});
  Tensor grad_dt_bias = op.output("grad_dt_bias", "The gradient of dt_bias", dt_bias)
                            .when(has_dt_bias)
                            .within({.rms = has_scalar_gate ? 0.03 : 0.008});
  Tensor grad_initial = op.output("grad_initial_state", "The gradient of initial_state", initial_state)
                            .any_stride(0)
                            .aligned(16)
                            .when(initial_state.given());
};

/// A token at a time, in f64.
void differentiate_on_host(const BackwardFields& fields, const Call& call);

}  // namespace cukiln::delta
