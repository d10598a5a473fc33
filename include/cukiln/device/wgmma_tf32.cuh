// The warpgroup's product of f32 values that keep ten mantissa bits (sm_90a only).
#pragma once

#include <cukiln/device/tf32.cuh>
#include <cukiln/device/wgmma.cuh>

namespace cukiln {

/// `value` to nearest, ties away from zero, once the tensor cores drop its low bits. A NaN may become 0.
CUKILN_DEVICE float number_for_tf32(float value) { return __uint_as_float(__float_as_uint(value) + 0x1000); }

/// sum (64x8) += a (64x8, in registers as for `mma_tf32`) * b. `b` is a `blocked_operand` of two blocks, each
/// with four values along the reduced axis for each of the sum's columns.
CUKILN_DEVICE void wgmma_tf32(Vector<float, 4>& sum, const Vector<float, 4>& a, u64 b) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, %8, 1, 1, 1;"
      : CUKILN_SUMS_4(sum, 0)
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "l"(b));
}

}  // namespace cukiln
