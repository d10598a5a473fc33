#pragma once

#include <cukiln/device/approximate.cuh>
#include <cukiln/device/vector.cuh>

namespace cukiln {

/// Correctly rounded. The compiler's root tests each value and branches; here one test covers the run.
template <int kCount>
CUKILN_DEVICE Vector<float, kCount> square_roots(const Vector<float, kCount>& values) {
  Vector<float, kCount> roots;
  float least = 1, largest = 1;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float inverse = approximate_rsqrt(values[i]), estimate = __fmul_rn(values[i], inverse);
    roots[i] = __fmaf_rn(__fmaf_rn(-estimate, estimate, values[i]), __fmul_rn(inverse, 0.5f), estimate);
    least = fminf(least, values[i]), largest = fmaxf(largest, values[i]);
  }
  if (least < 0x1p-100f || largest > 0x1p100f) [[unlikely]] {
#pragma unroll
    for (int i = 0; i < kCount; ++i) roots[i] = __fsqrt_rn(values[i]);
  }
  return roots;
}

}  // namespace cukiln
