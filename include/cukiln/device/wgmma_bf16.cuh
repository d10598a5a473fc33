// The warpgroup product of bf16 operands that both lie in shared memory (sm_90a only).
#pragma once

#include <cukiln/device/wgmma_e4m3.cuh>

namespace cukiln {

#define CUKILN_SUM_N256(s) CUKILN_SUM_N192(s), CUKILN_SUMS_32(s, 96)
#define CUKILN_NAMES_N256                                                                           \
  CUKILN_NAMES_N192                                                                                 \
  ", %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114" \
  ", %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127, %128, %129, %130"

/// sum (64 x 2 kCount) += a (64x16) * transpose(b). The operands come from `short_operand`.
template <int kCount>
CUKILN_DEVICE void wgmma_bf16_shared(Vector<float, kCount>& sum, u32 a, u32 b) {
  // The names of the sum's registers start after three others.
  u32 unused = 0;
#define CUKILN_WGMMA_IF(n)                                                           \
  if constexpr (2 * kCount == n)                                                     \
  asm volatile(                                                                      \
      "{ .reg .b64 a, b; mov.b64 a, {%0, 0x40000040}; mov.b64 b, {%1, 0x40000040}; " \
      "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" CUKILN_NAMES_N##n \
      "}, a, b, 1, 1, 1, 0, 0; }"                                                    \
      : "+r"(a), "+r"(b), "+r"(unused), CUKILN_SUM_N##n(sum))
  static_assert(kCount >= 8 && kCount <= 128 && (kCount & (kCount - 1)) == 0,
                "the sum has 16, 32, 64, 128 or 256 columns");
  CUKILN_WGMMA_IF(16);
  CUKILN_WGMMA_IF(32);
  CUKILN_WGMMA_IF(64);
  CUKILN_WGMMA_IF(128);
  CUKILN_WGMMA_IF(256);
#undef CUKILN_WGMMA_IF
}

}  // namespace cukiln
