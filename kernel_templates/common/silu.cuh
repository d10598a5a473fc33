// The logistic function and SiLU with IEEE division, so that they equal 1 / (1 + expf(-g)) and
// g / (1 + expf(-g)) bit for bit.
#pragma once

#include <cukiln/device/approximate.cuh>
#include <cukiln/device/vector.cuh>

namespace cukiln {

template <int kCount>
struct Activations {
  Vector<float, kCount> sigmoid;
  Vector<float, kCount> silu;
};

namespace detail {

/// A call and a loop, so that this rare path adds little to a compile.
template <int kCount>
__device__ __noinline__ Activations<kCount> activations_of_any(Vector<float, kCount> gates) {
  Activations<kCount> result{};
#pragma unroll 1
  for (int turn = 0; turn < kCount; ++turn) {
    const float gate = gates[0];
    const float denominator = __fadd_rn(1, expf(-gate));
#pragma unroll
    for (int i = 1; i < kCount; ++i) {
      gates[i - 1] = gates[i];
      result.sigmoid[i - 1] = result.sigmoid[i];
      result.silu[i - 1] = result.silu[i];
    }
    result.sigmoid[kCount - 1] = __frcp_rn(denominator);
    result.silu[kCount - 1] = __fdiv_rn(gate, denominator);
  }
  return result;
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
    // The exponential ends in a product with a power of two, so fusing this sum with it changes nothing.
    const float denominator = 1 + expf(-gates[i]);
    float estimate;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(denominator));
    const float sigmoid = __fmaf_rn(estimate, __fmaf_rn(-denominator, estimate, 1), estimate);
    const float quotient = __fmul_rn(gates[i], sigmoid);
    result.sigmoid[i] = sigmoid;
    result.silu[i] = __fmaf_rn(-sigmoid, __fmaf_rn(denominator, quotient, -gates[i]), quotient);
    largest = fmaxf(largest, fabsf(gates[i]));
  }
  if (largest > kModerate) [[unlikely]] {
    // Longer pieces would cost every caller registers.
    constexpr int kPiece = kCount <= 4 ? kCount : 1;
#pragma unroll
    for (int first = 0; first < kCount; first += kPiece) {
      const auto exact = detail::activations_of_any(
          bit_cast<Vector<Vector<float, kPiece>, kCount / kPiece>>(gates)[first / kPiece]);
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        result.sigmoid[first + i] = exact.sigmoid[i];
        result.silu[first + i] = exact.silu[i];
      }
    }
  }
  return result;
}

/// For gates up to this size, `estimate_silu` is within `kSiluEstimateError` times 2^-24 of the exact SiLU.
constexpr float kEstimableGate = 11;
constexpr int kSiluEstimateError = 14;

CUKILN_DEVICE float estimate_silu(float gate) {
  return __fmul_rn(gate, approximate_reciprocal(1 + approximate_exp2(gate * -kLog2E)));
}

}  // namespace cukiln
