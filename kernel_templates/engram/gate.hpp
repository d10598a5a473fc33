#pragma once

#include "common/streams.hpp"
#include "engram/arguments.cuh"

namespace cukiln::engram {

inline Size stream_count(Operation& op) {
  return op.size("hc_mult", "Residual streams").at_most(64).usual(4);
}

inline Tensor image_mask(Operation& op, const Size& tokens, const char* doc) {
  return op.input("image_token_mask", doc, DType::boolean, {tokens}).optional().integers(0, 2);
}
inline bool is_masked(const Call& call, const Tensor& mask, i64 token) {
  return call.has(mask) && call.elements(mask).get(token) != 0;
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
  Tensor mask = image_mask(tokens.op, tokens.count, "True leaves a token as it is");
  Real clamp_value = tokens.op.real("clamp_value", "The least magnitude of a similarity").defaults_to(1e-6);
  Flag add_residual = tokens.op.flag("add_residual", "Whether the output includes hidden_states", true);

  /// Of so many rows for each masked token.
  double unread_bytes(const Call& call, i64 rows) const {
    i64 masked = 0;
    for (i64 token = 0; token < call[tokens.count]; ++token) masked += is_masked(call, mask, token) ? 1 : 0;
    return static_cast<double>(masked * rows * tokens.hidden(call) * 2);
  }
};

}  // namespace cukiln::engram
