// The arguments of this family's kernels, which the host and the device both include.
#pragma once

#include "common/arguments.cuh"

namespace cukiln::norm {

/// What a thread reads and writes together: a run. Any more, and each store of a warp would leave gaps.
constexpr int kRunBytes = 16;

/// (batch, tokens, hidden); null if absent.
struct Rows {
  void* data;
  i64 batch_stride;
  i64 row_stride;
};

struct ForwardArguments {
  Rows x, residual, residual_out, out, out_bf16, out_fp8;
  const void* weight;
  float* rstd;
  ScalesData scales;
  i64 scales_batch_stride;
  ScalesData interleaved_scales;
  u32 tokens;
  float eps, out_scale, amax_floor;
};

struct BackwardArguments {
  Rows grad_out, x, residual_grad, x_grad;
  const void* weight;
  const float* rstd;
  float* partials;
  i64 tokens;
  float out_scale;
};

}  // namespace cukiln::norm
