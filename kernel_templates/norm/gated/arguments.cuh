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

inline constexpr int kSumThreads = 1024, kSummedColumns = 4;

}  // namespace cukiln::norm
