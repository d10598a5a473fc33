// Tensor-core products of f32 values that keep ten mantissa bits.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

/// a * b to nearest, ties away from zero, once the tensor cores drop its low bits. A NaN stays one: a
/// product's is the largest integer, which the addition would wrap.
CUKILN_DEVICE float product_for_tf32(float a, float b) {
  const u32 bits = __float_as_uint(__fmul_rn(a, b));
  return __int_as_float(max(int(bits + 0x1000), int(bits)));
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
