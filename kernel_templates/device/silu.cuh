// The logistic function and SiLU with IEEE division, so that they equal 1 / (1 + expf(-g)) and
// g / (1 + expf(-g)) bit for bit.
#pragma once

#include "device/vector.cuh"

namespace cukiln {

template <int kCount>
struct Activations {
  Vector<float, kCount> sigmoid;
  Vector<float, kCount> silu;
};

namespace detail {

__device__ __noinline__ inline float2 sigmoid_and_silu_of_any(float gate) {
  const float denominator = __fadd_rn(1, expf(-gate));
  return {__frcp_rn(denominator), __fdiv_rn(gate, denominator)};
}

}  // namespace detail

/// The compiler's division tests each quotient and branches, also for a zero gate. Here the denominator is
/// at least 1, so its Newton steps are exact for every gate of moderate size, and one test covers the run.
template <int kCount>
CUKILN_DEVICE Activations<kCount> activations_of(const Vector<float, kCount>& gates) {
  constexpr float kModerate = 80;
  Activations<kCount> result;
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float denominator = __fadd_rn(1, expf(-gates[i]));
    float estimate;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(denominator));
    const float sigmoid = __fmaf_rn(estimate, __fmaf_rn(-denominator, estimate, 1), estimate);
    const float quotient = __fmul_rn(gates[i], sigmoid);
    result.sigmoid[i] = sigmoid;
    result.silu[i] = __fmaf_rn(-sigmoid, __fmaf_rn(denominator, quotient, -gates[i]), quotient);
    largest = fmaxf(largest, fabsf(gates[i]));
  }
  if (largest > kModerate) [[unlikely]] {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const float2 exact = detail::sigmoid_and_silu_of_any(gates[i]);
      result.sigmoid[i] = exact.x;
      result.silu[i] = exact.y;
    }
  }
  return result;
}

}  // namespace cukiln
