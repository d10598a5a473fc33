// What the host hands to the kernels of the backward pass. Both sides include this file.
#pragma once

#include "delta/arguments.cuh"

namespace cukiln::delta {

struct alignas(16) Stretch {
  int batch;
  int first_token;
  /// Zero in the gaps between packed sequences.
  int tokens;
};

struct Gradients {
  Rows out, q, k, v, g, beta;
  /// The records of the forward and the reverse scan; see stretches.cuh.
  const void* saved;
  const void* state_gradients;
  /// Null unless sequences are packed.
  Stretch* table;
  /// By stretch and head: each gate's part of the gradient of dt_bias, then those of A_log. Null if unused.
  float* parts;
  /// For each block, the gradients of q and k from the heads of a group so far.
  float* group_sums;
  int stretches;
  int key_heads;
};

inline constexpr int kTableThreads = 256;
inline constexpr int kParameterThreads = 1024;
/// What a block of `delta_gradients` holds beside its tiles.
inline constexpr int kGradientNoteBytes = 20 * 1024;

}  // namespace cukiln::delta
