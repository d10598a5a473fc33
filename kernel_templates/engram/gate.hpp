#pragma once

#include "common/streams.hpp"
#include "engram/arguments.cuh"

namespace cukiln::engram {

inline Size stream_count(Operation& op) {
  return op.size("hc_mult", "Residual streams").at_most(64).usual(4);
}

/// The inputs and options of both directions of the gate.
struct Gate {
  explicit Gate(const Tokens& sizes) : tokens(sizes) {}

  const Tokens& tokens;
  Tensor x = tokens.streams_in("hidden_states", "The streams");
  Tensor k = tokens.streams_in("k", "A key for each stream");
  Tensor v = tokens.rows_in("v", "The value");
  Tensor weights =
      tokens.op.input("weight_fused", "From fused_weight", DType::f32, {tokens.streams, tokens.hidden})
          .aligned(16);
  Real clamp_value = tokens.op.real("clamp_value", "The least magnitude of a similarity").defaults_to(1e-6);
  Flag add_residual = tokens.op.flag("add_residual", "Whether the output includes hidden_states", true);
};

}  // namespace cukiln::engram
