#pragma once

#include "common/arguments.cuh"

namespace cukiln::rope {

/// (batch, tokens, heads, head size).
struct Heads {
  void* data;
  i64 batch_stride, token_stride, head_stride;
};

struct RotaryArguments {
  Heads query, key;
  const float* table;
  i64 table_stride, table_rows;
  /// Null for each token's place in its sequence.
  const void* positions;
  i64 positions_batch_stride, positions_stride;
  i64 tokens, offset;
  float sine_sign;
  FaultSink faults;
};

}  // namespace cukiln::rope
