// One warp's tensor-core product of e4m3 operands (sm_89 and later).
#pragma once

#include <cukiln/device/mma.cuh>

namespace cukiln {

/// As `mma_16x8x16`, with two e4m3 values in the place of each 16-bit one. On sm_89 the sum keeps fewer bits
/// than f32 has, so add short ones up outside.
CUKILN_DEVICE void mma_16x8x32_e4m3(float* sum, const Blocks& a, u32 b_left, u32 b_right) {
  asm("mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right));
}

/// The same as two f16 products. Calls that share an operand convert it once.
CUKILN_DEVICE void mma_16x8x32_e4m3_as_f16(float* sum, const Blocks& a, u32 b_left, u32 b_right) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const auto widened = [half](u32 four) {
      u32 pairs[2];
      asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; "
          "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high; }"
          : "=r"(pairs[0]), "=r"(pairs[1])
          : "r"(four));
      return pairs[half];
    };
    mma_16x8x16<f16>(sum, {widened(a[0]), widened(a[1]), widened(a[2]), widened(a[3])}, widened(b_left),
                     widened(b_right));
  }
}

}  // namespace cukiln
