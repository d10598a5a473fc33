// Arithmetic on two 16-bit floats in one register, as `pack_pair` makes them (sm_80 and later).
#pragma once

#include <cukiln/device/convert.cuh>

namespace cukiln {

CUKILN_DEVICE Vector<float, 2> unpack_bf16_pair(u32 pair) { return widen(bit_cast<Vector<bf16, 2>>(pair)); }

/// a * b + c, rounded once.
CUKILN_DEVICE u32 multiply_add_bf16_pairs(u32 a, u32 b, u32 c) {
  u32 sum;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(sum) : "r"(a), "r"(b), "r"(c));
  return sum;
}

CUKILN_DEVICE u32 multiply_bf16_pairs(u32 a, u32 b) {
  u32 product;
  if constexpr (kHas<Capability::bf16_arithmetic>) {
    asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(a), "r"(b));
  } else {
    constexpr u32 kMinusZeros = 0x80008000;
    product = multiply_add_bf16_pairs(a, b, kMinusZeros);
  }
  return product;
}

/// A NaN wins.
CUKILN_DEVICE u32 max_f16_pairs(u32 a, u32 b) {
  u32 larger;
  asm("max.NaN.f16x2 %0, %1, %2;" : "=r"(larger) : "r"(a), "r"(b));
  return larger;
}

}  // namespace cukiln
