// Hopper's asynchronous tensor-core product, issued by a warpgroup: four warps, aligned (sm_90a only).
//
// Warp w holds rows 16w to 16w + 15 of the 64-row sum, as 16x8 tiles from left to right, each laid out as
// in device/mma.cuh. The order is wgmma_fence, products, wgmma_commit, wgmma_wait, and `pin` on the sums.
#pragma once

#include <cukiln/device/mma.cuh>

namespace cukiln {

/// Describes an operand in shared memory that has the 128-byte swizzle, in groups of 8 rows of 128 bytes.
/// If rows run along the reduced axis, add 32 bytes to `address` for each step along it. If they run along
/// the other axis, `panel_bytes` leads to its next 128 bytes.
CUKILN_DEVICE u64 swizzled_operand(u32 address, u32 panel_bytes = 16, u32 group_bytes = 1024) {
  constexpr u64 kSwizzle128 = u64{1} << 62;
  return kSwizzle128 | u64{group_bytes >> 4} << 32 | ((panel_bytes >> 4) << 16 | (address & 0x3FFFF) >> 4);
}

/// Describes an operand of 16-bit values with no swizzle, as 8x8 blocks of 128 bytes. The two blocks along
/// the reduced axis are neighbours, and `pair_bytes` leads to the next two.
CUKILN_DEVICE u64 blocked_operand(u32 address, u32 pair_bytes = 256) {
  return u64{pair_bytes >> 4} << 32 | ((128 >> 4) << 16 | (address & 0x3FFFF) >> 4);
}

/// The same operand, further on in shared memory.
CUKILN_DEVICE u64 advance_operand(u64 operand, u32 bytes) {
  return (operand & 0xFFFFFFFF00000000) | (static_cast<u32>(operand) + (bytes >> 4));
}

CUKILN_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
CUKILN_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the latest `kPending` committed groups.
template <int kPending = 0>
CUKILN_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from moving uses of these registers across a fence or a wait.
template <int kCount>
CUKILN_DEVICE void pin(Vector<float, kCount>& values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i])::"memory");
}
template <int kCount>
CUKILN_DEVICE void pin(Vector<u32, kCount>& values) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) asm volatile("" : "+r"(values[i])::"memory");
}

/// A warpgroup gives up registers, or waits to take more. Needs `__launch_bounds__(threads, 1)`.
template <int kRegisters>
CUKILN_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}
template <int kRegisters>
CUKILN_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

// The operands of an asm statement for a sum of 16, 32 or 64 registers, and their names.
#define CUKILN_SUMS_4(s, i) "+f"(s[i]), "+f"(s[i + 1]), "+f"(s[i + 2]), "+f"(s[i + 3])
#define CUKILN_SUMS_16(s, i) \
  CUKILN_SUMS_4(s, i), CUKILN_SUMS_4(s, i + 4), CUKILN_SUMS_4(s, i + 8), CUKILN_SUMS_4(s, i + 12)
#define CUKILN_SUMS_32(s, i) CUKILN_SUMS_16(s, i), CUKILN_SUMS_16(s, i + 16)
#define CUKILN_SUMS_64(s, i) CUKILN_SUMS_32(s, i), CUKILN_SUMS_32(s, i + 32)
#define CUKILN_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define CUKILN_NAMES_32 \
  CUKILN_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define CUKILN_NAMES_64                                                              \
  CUKILN_NAMES_32                                                                    \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"

/// sum (64 x 2 kCount) = a (64x16, in registers) * b, plus the old sum if `kAccumulate`. T is bf16 or f16.
/// Rows of b in shared memory run along the reduced axis, or along the sum's columns if `kRowsAlongColumns`.
template <class T, bool kAccumulate, bool kRowsAlongColumns, int kCount>
CUKILN_DEVICE void wgmma_16_bit(Vector<float, kCount>& sum, const Blocks& a, u64 b) {
#define CUKILN_WGMMA_OF(type, shape, names, rest, ...)                                               \
  asm volatile("wgmma.mma_async.sync.aligned." shape ".f32." type "." type " {" names "}, " rest ";" \
               : __VA_ARGS__                                                                         \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAccumulate}),          \
                 "n"(int{kRowsAlongColumns}))
#define CUKILN_WGMMA(...)                 \
  if constexpr (kSameType<T, f16>) {      \
    CUKILN_WGMMA_OF("f16", __VA_ARGS__);  \
  } else {                                \
    CUKILN_WGMMA_OF("bf16", __VA_ARGS__); \
  }
  if constexpr (kCount == 8) {
    CUKILN_WGMMA("m64n16k16", "%0, %1, %2, %3, %4, %5, %6, %7", "{%8, %9, %10, %11}, %12, %13, 1, 1, %14",
                 CUKILN_SUMS_4(sum, 0), CUKILN_SUMS_4(sum, 4));
  } else if constexpr (kCount == 16) {
    CUKILN_WGMMA("m64n32k16", CUKILN_NAMES_16, "{%16, %17, %18, %19}, %20, %21, 1, 1, %22",
                 CUKILN_SUMS_16(sum, 0));
  } else if constexpr (kCount == 32) {
    CUKILN_WGMMA("m64n64k16", CUKILN_NAMES_32, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38",
                 CUKILN_SUMS_32(sum, 0));
  } else {
    static_assert(kCount == 64, "the sum has 16, 32, 64 or 128 columns");
    CUKILN_WGMMA("m64n128k16", CUKILN_NAMES_64, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70",
                 CUKILN_SUMS_64(sum, 0));
  }
#undef CUKILN_WGMMA
#undef CUKILN_WGMMA_OF
}

template <bool kAccumulate, bool kRowsAlongColumns, int kCount>
CUKILN_DEVICE void wgmma_bf16(Vector<float, kCount>& sum, const Blocks& a, u64 b) {
  wgmma_16_bit<bf16, kAccumulate, kRowsAlongColumns>(sum, a, b);
}

}  // namespace cukiln
