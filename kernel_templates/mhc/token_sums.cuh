#pragma once

#include <cukiln/device/reduce.cuh>

namespace cukiln {

/// Adds each of the threads' sums over the block, in a fixed order, and calls `write(index, total)` once for
/// each.
template <int kThreads, int kCount, class Write>
CUKILN_DEVICE void write_block_sums(const float (&sums)[kCount], Write write) {
  __shared__ float partials[kThreads / kWarpSize][kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float sum = reduce_lanes(sums[i], Sum{});
    if (lane_index() == 0) partials[warp_index()][i] = sum;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kCount; i += kThreads) {
    float total = 0;
#pragma unroll
    for (int warp = 0; warp < kThreads / kWarpSize; ++warp) total += partials[warp][i];
    write(i, total);
  }
}

}  // namespace cukiln
