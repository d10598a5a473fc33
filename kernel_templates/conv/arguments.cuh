// The arguments of this family's kernels, which the host and the device both include.
#pragma once

#include "common/filter_arguments.cuh"

namespace cukiln::conv {

/// (batch, tokens, channels). Strides count elements.
struct Tokens {
  void* data;
  i64 batch_stride;
  i64 token_stride;
  i64 channel_stride;
};

/// A vector of i32 or i64; null if absent.
struct Table {
  const void* data;
  i64 stride;
  bool is_64_bit;
};

struct Convolution {
  Tokens x;
  FilterWeights weights;
  Table offsets;
  int batch;
  /// In each row of the batch.
  int tokens;
  int sequences;
  int channels;
  FaultSink faults;
};

/// Without a table, a sequence's slot is its own number.
struct SlotChoice {
  Table slots;
  i64 count;
  /// A slot that stands for none, as negative ones do.
  i64 padding;
};

struct ForwardArguments {
  Tokens out;
  FilterStates initial, final;
  SlotChoice read, written;
};

struct UpdateArguments {
  Tokens out;
  FilterStates pool;
  SlotChoice slots;
  Table accepted;
};

struct BackwardArguments {
  Tokens grad_out, x_grad;
  FilterStates initial, final_grad, initial_grad;
  /// (blocks along the tokens, taps and then the bias, channels)
  float* partials;
  int row_strips;
  int strip_tokens;
};

inline constexpr int kThreads = 128;
/// A thread of the backward pass needs about 128 registers.
inline constexpr int kBackwardWarpsOnSm = 16;
/// The tokens in one stage of the backward pass's ring.
inline constexpr int kStepTokens = 4;

/// A warp's shared memory in the backward pass: its ring, and later the sums of up to four taps and a bias.
constexpr i64 backward_warp_bytes(i64 run, i64 element_bytes, i64 stages) {
  const i64 ring = stages * 2 * kStepTokens * element_bytes, sums = 5 * sizeof(float);
  return 32 * run * (ring > sums ? ring : sums);
}

}  // namespace cukiln::conv
