// Reductions in a fixed order, so that results repeat bit for bit. Every thread gets the result.
#pragma once

#include <cukiln/device/basics.cuh>

namespace cukiln {

struct Sum {
  template <class T>
  CUKILN_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

/// For floats, a NaN loses to any number.
struct Max {
  template <class T>
  CUKILN_DEVICE T operator()(T a, T b) const {
    return max(a, b);
  }
};

/// Over each aligned run of `kLanes` lanes. The whole warp must call it.
template <int kLanes = kWarpSize, class T, class Combine>
CUKILN_DEVICE T reduce_lanes(T value, Combine combine) {
  static_assert(kLanes <= kWarpSize && (kLanes & (kLanes - 1)) == 0,
                "lanes must be a power of two, up to 32");
#pragma unroll
  for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kFullWarp, value, distance));
  }
  return value;
}

/// Over a block of `kThreads`. `partials` is shared memory, one for each warp, not reused before a barrier.
template <int kThreads, class T, class Combine>
CUKILN_DEVICE T reduce_block(T value, Combine combine, T* partials) {
  static_assert(kThreads % kWarpSize == 0, "a block reduction needs whole warps");
  value = reduce_lanes(value, combine);
  if (lane_index() == 0) partials[warp_index()] = value;
  __syncthreads();
  value = partials[0];
#pragma unroll
  for (int warp = 1; warp < kThreads / kWarpSize; ++warp) value = combine(value, partials[warp]);
  return value;
}

}  // namespace cukiln
