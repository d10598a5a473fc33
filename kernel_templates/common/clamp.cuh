// Holding values to a limit that is not negative, and counting those beyond it.
#pragma once

#include <cukiln/device/convert.cuh>

namespace cukiln {

/// Unlike fminf and fmaxf, these keep a NaN.
CUKILN_DEVICE float at_most(float value, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
  return value;
}
CUKILN_DEVICE float within(float value, float limit) {
  if constexpr (kHas<Capability::abs_min_max>) {
    asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(fabsf(limit)));
    return value;
  } else {
    return copysignf(at_most(fabsf(value), limit), value);
  }
}

/// The values above `limit`, or with `kBelow` those below its negative.
template <bool kBelow = false, class T, int kCount>
CUKILN_DEVICE int count_beyond(const Vector<T, kCount>& values, float limit) {
  if constexpr (sizeof(T) == 2 && kHas<Capability::bf16_arithmetic>) {
    // A narrow value exceeds the limit if it exceeds the limit's truncation.
    const float bound = kBelow ? -limit : limit;
    u32 bounds = __byte_perm(__float_as_uint(bound), 0, 0x3232);
    if constexpr (kSameType<T, f16>) asm("cvt.rz.f16x2.f32 %0, %1, %1;" : "=r"(bounds) : "f"(bound));
    u32 sum = 0;
#pragma unroll
    for (const u32 pair : bit_cast<Vector<u32, kCount / 2>>(values).items) {
      const u32 left = kBelow ? bounds : pair;
      const u32 right = kBelow ? pair : bounds;
      u32 masks;
      if constexpr (kSameType<T, f16>) {
        asm("set.gt.u32.f16x2 %0, %1, %2;" : "=r"(masks) : "r"(left), "r"(right));
      } else {
        asm("set.gt.u32.bf16x2 %0, %1, %2;" : "=r"(masks) : "r"(left), "r"(right));
      }
      sum -= masks;
    }
    // Each mask of a low half has borrowed one from the high half.
    return 2 * (sum & 0xFFFF) + (int(sum) >> 16);
  } else {
    int count = 0;
#pragma unroll
    for (const float value : widen(values).items) count += kBelow ? value < -limit : value > limit;
    return count;
  }
}

}  // namespace cukiln
