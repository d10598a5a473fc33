// The sum that a token's weights are divided by.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln::moe {

/// The values of `kCount` lanes from `first`. The whole warp must call it.
template <int kCount>
CUKILN_DEVICE Vector<float, kCount> from_lanes(float value, int first = 0) {
  Vector<float, kCount> values;
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = __shfl_sync(kFullWarp, value, first + i);
  return values;
}

/// Left to right from 1e-20; or folded in halves from a length of 32, with 1e-20 added last.
template <bool kAsTree, int kCount>
CUKILN_DEVICE float sum_of_weights(Vector<float, kCount> weights) {
  float sum = 1e-20f;
#pragma unroll
  for (int half = kAsTree ? kWarpSize / 2 : 0; half > 0; half /= 2) {
#pragma unroll
    for (int i = 0; i < half && i + half < kCount; ++i) weights[i] = __fadd_rn(weights[i], weights[i + half]);
  }
#pragma unroll
  for (int i = 0; i < (kAsTree ? 1 : kCount); ++i) sum = __fadd_rn(sum, weights[i]);
  return sum;
}

}  // namespace cukiln::moe
