// Tensor-core products of f32 values that keep ten mantissa bits.
#pragma once

#include "device/vector.cuh"

namespace cukiln {

/// To nearest, ties away from zero. A NaN stays one.
CUKILN_DEVICE float round_to_tf32(float value) {
  const float rounded = __uint_as_float((__float_as_uint(value) + 0x1000) & 0xFFFFE000);
  return value == value ? rounded : __uint_as_float(0x7FFFE000);
}

/// sums (16 x 8) += a (16 x 8) b (8 x 8), over a warp. With g = lane / 4 and q = lane % 4, a lane holds
/// a[g][q], a[g + 8][q], a[g][q + 4], a[g + 8][q + 4]; b[q][g], b[q + 4][g]; and sums[g][2q],
/// sums[g][2q + 1], sums[g + 8][2q], sums[g + 8][2q + 1].
CUKILN_DEVICE void mma_tf32(Vector<float, 4>& sums, const Vector<float, 4>& a, const Vector<float, 2>& b) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

}  // namespace cukiln
