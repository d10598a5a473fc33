// Runs of values between f32 and the narrow formats, two at a time where the hardware can.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

/// Exact.
template <int kCount>
CUKILN_DEVICE Vector<f16, kCount> halves_of(const Vector<e4m3, kCount>& values) {
  const auto pairs = bit_cast<Vector<u16, kCount / 2>>(values);
  Vector<u32, kCount / 2> halves;
#pragma unroll
  for (int i = 0; i < kCount / 2; ++i) {
    if constexpr (kHas<Capability::fp8_conversion>) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves[i]) : "h"(pairs[i]));
    } else {
      halves[i] = bit_cast<u32>(Vector<f16, 2>{f16(float(values[2 * i])), f16(float(values[2 * i + 1]))});
    }
  }
  return bit_cast<Vector<f16, kCount>>(halves);
}

/// Exact.
template <class T, int kCount>
CUKILN_DEVICE Vector<float, kCount> widen(const Vector<T, kCount>& values) {
  Vector<float, kCount> wide;
  if constexpr (kSameType<T, bf16> && kCount % 2 == 0) {
    const auto pairs = bit_cast<Vector<u32, kCount / 2>>(values);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      wide[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xFFFF0000 : pairs[i / 2] << 16);
  } else if constexpr (kSameType<T, e4m3> && kCount % 2 == 0 && kHas<Capability::fp8_conversion>) {
    wide = widen(halves_of(values));
  } else {
#pragma unroll
    for (int i = 0; i < kCount; ++i) wide[i] = values[i];
  }
  return wide;
}

/// Two values rounded to nearest even, `first` in the low half.
template <class T>
CUKILN_DEVICE auto pack_pair(float first, float second) {
  typename detail::Word<2 * sizeof(T)>::Type pair;
  if constexpr (kSameType<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else if constexpr (kSameType<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else if constexpr (kSameType<T, e4m3> && kHas<Capability::fp8_conversion>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(second), "f"(first));
  } else {
    pair = bit_cast<decltype(pair)>(Vector<T, 2>{T(first), T(second)});
  }
  return pair;
}

template <class T, int kCount>
CUKILN_DEVICE Vector<T, kCount> narrow(const Vector<float, kCount>& values) {
  if constexpr (kSameType<T, float>) {
    return values;
  } else if constexpr (kCount == 1) {
    return {T(values[0])};
  } else {
    Vector<decltype(pack_pair<T>(0, 0)), kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) pairs[i] = pack_pair<T>(values[2 * i], values[2 * i + 1]);
    return bit_cast<Vector<T, kCount>>(pairs);
  }
}

}  // namespace cukiln
