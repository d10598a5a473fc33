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
#pragma unroll 16
  for (int row = warp_index(); row < rows && column < columns; row += kWarps)
    sum += partials[i64{row} * columns + column];
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (warp_index() != 0 || column >= columns) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) sum += by_warp[warp][lane_index()];
  write(column, sum);
}

}  // namespace cukiln
