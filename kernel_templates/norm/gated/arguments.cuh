// The arguments of the gated norm's kernels, which the host and the device both include.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln::norm {

/// (batch, tokens, heads, head size). Strides count elements.
struct Heads {
  void* data;
  i64 batch_stride;
  i64 token_stride;
  i64 head_stride;
};

struct GatedInputs {
  Heads x, gate;
  /// Null if absent.
  const void* weight;
  /// One for each token and head.
  u32 rows;
  /// In each row of the batch.
  u32 tokens;
  u32 heads;
  float eps;
};

/// In the backward pass: the rows on their way to a thread, each with 16 bytes of three tensors.
inline constexpr int kRowsAhead = 2, kThreadRingBytes = kRowsAhead * 3 * 16;
/// The blocks' sums of the weight's gradient lie by sector of columns and then by block, so that the second
/// kernel reads adjacent ones.
inline constexpr int kSectorColumns = 8;
inline constexpr int kSumThreads = 1024, kSummedColumns = 4;

}  // namespace cukiln::norm
