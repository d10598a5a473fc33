// Adds up the rows of partial sums that the blocks of an earlier kernel left, in a fixed order.
#pragma once

#include <cukiln/device/basics.cuh>

#include "common/arguments.cuh"

namespace cukiln {

/// A block of `kColumnSumThreads` takes 32 columns, and calls `write(column, total)` once for each.
template <class Write>
CUKILN_DEVICE void sum_columns(const float* partials, int rows, int columns, Write write) {
  constexpr int kWarps = kColumnSumThreads / kWarpSize;
  __shared__ float by_warp[kWarps][kWarpSize];
  const int column = blockIdx.x * kWarpSize + lane_index();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  float sum = 0;
  // An unrolled loop would load the rows of its remainder one after the other.
  constexpr int kAtOnce = 16;
  for (int first = warp_index(); first < rows && column < columns; first += kAtOnce * kWarps) {
    float terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      terms[i] = first + i * kWarps < rows ? partials[i64{first + i * kWarps} * columns + column] : 0;
#pragma unroll
    for (const float term : terms) sum += term;
  }
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() != 0 || column >= columns) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) sum += by_warp[warp][lane_index()];
  write(column, sum);
}

}  // namespace cukiln
