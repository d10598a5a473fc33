// Warpgroup products of 16-bit operands with 16, 32, 48 or 64 columns (sm_90a only). They add to the sum.
#pragma once

#include <cukiln/device/wgmma.cuh>

namespace cukiln::attention::mla {

#define CUKILN_NAMES_8 "%0, %1, %2, %3, %4, %5, %6, %7"
#define CUKILN_NAMES_24 CUKILN_NAMES_16 ", %16, %17, %18, %19, %20, %21, %22, %23"
#define CUKILN_SUMS_8(s, i) CUKILN_SUMS_4(s, i), CUKILN_SUMS_4(s, i + 4)
// Gives `emit` the shape, the sum's names, the names of five inputs, and the sum.
#define CUKILN_FOR_WIDTH(emit, type)                                                                         \
  if constexpr (kCount == 8) {                                                                               \
    emit("m64n16k16.f32." type, CUKILN_NAMES_8, "%8", "%9", "%10", "%11", "%12", CUKILN_SUMS_8(sum, 0));     \
  } else if constexpr (kCount == 16) {                                                                       \
    emit("m64n32k16.f32." type, CUKILN_NAMES_16, "%16", "%17", "%18", "%19", "%20", CUKILN_SUMS_16(sum, 0)); \
  } else if constexpr (kCount == 24) {                                                                       \
    emit("m64n48k16.f32." type, CUKILN_NAMES_24, "%24", "%25", "%26", "%27", "%28", CUKILN_SUMS_16(sum, 0),  \
         CUKILN_SUMS_8(sum, 16));                                                                            \
  } else {                                                                                                   \
    static_assert(kCount == 32);                                                                             \
    emit("m64n64k16.f32." type, CUKILN_NAMES_32, "%32", "%33", "%34", "%35", "%36", CUKILN_SUMS_32(sum, 0)); \
  }

/// Both operands are in shared memory. Rows of b run along the reduced axis, as do those of a unless
/// `kTransposeA`.
template <class T, bool kTransposeA, int kCount>
CUKILN_DEVICE void wgmma_shared(Vector<float, kCount>& sum, u64 a, u64 b) {
#define CUKILN_EMIT(shape, names, left, right, transpose, unused, spare, ...)         \
  asm volatile("wgmma.mma_async.sync.aligned." shape " {" names "}, " left ", " right \
               ", 1, 1, 1, " transpose ", 0;"                                         \
               : __VA_ARGS__                                                          \
               : "l"(a), "l"(b), "n"(int{kTransposeA}))
  if constexpr (kSameType<T, bf16>) {
    CUKILN_FOR_WIDTH(CUKILN_EMIT, "bf16.bf16")
  } else {
    CUKILN_FOR_WIDTH(CUKILN_EMIT, "f16.f16")
  }
#undef CUKILN_EMIT
}

template <int kCount>
CUKILN_DEVICE void wgmma_f16(Vector<float, kCount>& sum, const Blocks& a, u64 b) {
#define CUKILN_EMIT(shape, names, a0, a1, a2, a3, right, ...)                                     \
  asm volatile("wgmma.mma_async.sync.aligned." shape " {" names "}, {" a0 ", " a1 ", " a2 ", " a3 \
               "}, " right ", 1, 1, 1, 0;"                                                        \
               : __VA_ARGS__                                                                      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  CUKILN_FOR_WIDTH(CUKILN_EMIT, "f16.f16")
#undef CUKILN_EMIT
}

#undef CUKILN_FOR_WIDTH

}  // namespace cukiln::attention::mla
