// The warpgroup product of e4m3 operands that both lie in shared memory (sm_90a only).
#pragma once

#include <cukiln/device/wgmma.cuh>

namespace cukiln {

// For a sum of N columns: its registers as operands of an asm statement, and their names there.
#define CUKILN_SUM_N8(s) CUKILN_SUMS_4(s, 0)
#define CUKILN_NAMES_N8 "%3, %4, %5, %6"
#define CUKILN_SUM_N16(s) CUKILN_SUM_N8(s), CUKILN_SUMS_4(s, 4)
#define CUKILN_SUM_N24(s) CUKILN_SUM_N16(s), CUKILN_SUMS_4(s, 8)
#define CUKILN_SUM_N32(s) CUKILN_SUM_N24(s), CUKILN_SUMS_4(s, 12)
#define CUKILN_SUM_N40(s) CUKILN_SUM_N32(s), CUKILN_SUMS_4(s, 16)
#define CUKILN_SUM_N48(s) CUKILN_SUM_N40(s), CUKILN_SUMS_4(s, 20)
#define CUKILN_SUM_N56(s) CUKILN_SUM_N48(s), CUKILN_SUMS_4(s, 24)
#define CUKILN_SUM_N64(s) CUKILN_SUM_N56(s), CUKILN_SUMS_4(s, 28)
#define CUKILN_SUM_N80(s) CUKILN_SUM_N64(s), CUKILN_SUMS_4(s, 32), CUKILN_SUMS_4(s, 36)
#define CUKILN_SUM_N96(s) CUKILN_SUM_N80(s), CUKILN_SUMS_4(s, 40), CUKILN_SUMS_4(s, 44)
#define CUKILN_SUM_N112(s) CUKILN_SUM_N96(s), CUKILN_SUMS_4(s, 48), CUKILN_SUMS_4(s, 52)
#define CUKILN_SUM_N128(s) CUKILN_SUM_N112(s), CUKILN_SUMS_4(s, 56), CUKILN_SUMS_4(s, 60)
#define CUKILN_SUM_N144(s) CUKILN_SUM_N128(s), CUKILN_SUMS_4(s, 64), CUKILN_SUMS_4(s, 68)
#define CUKILN_SUM_N160(s) CUKILN_SUM_N144(s), CUKILN_SUMS_4(s, 72), CUKILN_SUMS_4(s, 76)
#define CUKILN_SUM_N176(s) CUKILN_SUM_N160(s), CUKILN_SUMS_4(s, 80), CUKILN_SUMS_4(s, 84)
#define CUKILN_SUM_N192(s) CUKILN_SUM_N176(s), CUKILN_SUMS_4(s, 88), CUKILN_SUMS_4(s, 92)
#define CUKILN_NAMES_N16 CUKILN_NAMES_N8 ", %7, %8, %9, %10"
#define CUKILN_NAMES_N24 CUKILN_NAMES_N16 ", %11, %12, %13, %14"
#define CUKILN_NAMES_N32 CUKILN_NAMES_N24 ", %15, %16, %17, %18"
#define CUKILN_NAMES_N40 CUKILN_NAMES_N32 ", %19, %20, %21, %22"
#define CUKILN_NAMES_N48 CUKILN_NAMES_N40 ", %23, %24, %25, %26"
#define CUKILN_NAMES_N56 CUKILN_NAMES_N48 ", %27, %28, %29, %30"
#define CUKILN_NAMES_N64 CUKILN_NAMES_N56 ", %31, %32, %33, %34"
#define CUKILN_NAMES_N80 CUKILN_NAMES_N64 ", %35, %36, %37, %38, %39, %40, %41, %42"
#define CUKILN_NAMES_N96 CUKILN_NAMES_N80 ", %43, %44, %45, %46, %47, %48, %49, %50"
#define CUKILN_NAMES_N112 CUKILN_NAMES_N96 ", %51, %52, %53, %54, %55, %56, %57, %58"
#define CUKILN_NAMES_N128 CUKILN_NAMES_N112 ", %59, %60, %61, %62, %63, %64, %65, %66"
#define CUKILN_NAMES_N144 CUKILN_NAMES_N128 ", %67, %68, %69, %70, %71, %72, %73, %74"
#define CUKILN_NAMES_N160 CUKILN_NAMES_N144 ", %75, %76, %77, %78, %79, %80, %81, %82"
#define CUKILN_NAMES_N176 CUKILN_NAMES_N160 ", %83, %84, %85, %86, %87, %88, %89, %90"
#define CUKILN_NAMES_N192 CUKILN_NAMES_N176 ", %91, %92, %93, %94, %95, %96, %97, %98"

/// Like `lane_index`, but nothing that follows from it can be moved to an earlier place.
CUKILN_DEVICE u32 lane_index_read_here() {
  u32 lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

/// The low word of `swizzled_operand`, to which one adds bytes / 16. Without the constant high word, the
/// compiler steps through an operand with one addition.
CUKILN_DEVICE u32 short_operand(u32 address) {
  auto word = static_cast<u32>(swizzled_operand(address));
  asm("" : "+r"(word));
  return word;
}

/// sum (64 x 2 kCount) = a (64x32) * transpose(b), plus the old sum if `accumulate` is not 0. The operands
/// are short.
template <int kCount>
CUKILN_DEVICE void wgmma_e4m3(Vector<float, kCount>& sum, u32 a, u32 b, int accumulate) {
  // The inputs pose as outputs, so that their numbers do not depend on the width.
#define CUKILN_WGMMA_IF(n)                                                                                 \
  if constexpr (2 * kCount == n)                                                                           \
  asm volatile(                                                                                            \
      "{ .reg .pred p; .reg .b64 a, b; setp.ne.b32 p, %2, 0; "                                             \
      "mov.b64 a, {%0, 0x40000040}; mov.b64 b, {%1, 0x40000040}; "                                         \
      "wgmma.mma_async.sync.aligned.m64n" #n "k32.f32.e4m3.e4m3 {" CUKILN_NAMES_N##n "}, a, b, p, 1, 1; }" \
      : "+r"(a), "+r"(b), "+r"(accumulate), CUKILN_SUM_N##n(sum))
  static_assert(kCount <= 96 && kCount % (kCount <= 32 ? 4 : 8) == 0,
                "the sum has a multiple of 8 columns up to 64, or of 16 up to 192");
  CUKILN_WGMMA_IF(8);
  CUKILN_WGMMA_IF(16);
  CUKILN_WGMMA_IF(24);
  CUKILN_WGMMA_IF(32);
  CUKILN_WGMMA_IF(40);
  CUKILN_WGMMA_IF(48);
  CUKILN_WGMMA_IF(56);
  CUKILN_WGMMA_IF(64);
  CUKILN_WGMMA_IF(80);
  CUKILN_WGMMA_IF(96);
  CUKILN_WGMMA_IF(112);
  CUKILN_WGMMA_IF(128);
  CUKILN_WGMMA_IF(144);
  CUKILN_WGMMA_IF(160);
  CUKILN_WGMMA_IF(176);
  CUKILN_WGMMA_IF(192);
#undef CUKILN_WGMMA_IF
}

}  // namespace cukiln
