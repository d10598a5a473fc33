// One warp's tensor-core product, and the moves between shared memory and its fragments.
//
// Everything is made of 8x8 blocks of 16-bit values. A lane holds row `lane / 4` of a block, columns
// `2 * (lane % 4)` and the next, in one register.
#pragma once

#include <cukiln/device/shared_memory.cuh>
#include <cukiln/device/vector.cuh>

namespace cukiln {

/// A 16x16 left operand: the blocks top left, bottom left, top right, bottom right.
using Blocks = Vector<u32, 4>;

/// sum (16x8) += a (16x16) * transpose(b), where b is 8x16, as its left and right blocks. `sum` points at the
/// lane's four values: two of the top block, then two of the bottom one. T is bf16 or f16.
template <class T>
CUKILN_DEVICE void mma_16x8x16(float* sum, const Blocks& a, u32 b_left, u32 b_right) {
#define CUKILN_MMA(type)                                                     \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])               \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_left), "r"(b_right))
  if constexpr (kSameType<T, bf16>) {
    CUKILN_MMA("bf16");
  } else {
    static_assert(kSameType<T, f16>, "the operands are bf16 or f16");
    CUKILN_MMA("f16");
  }
#undef CUKILN_MMA
}

CUKILN_DEVICE u32 transpose_block(u32 block) {
  u32 transposed;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(block));
  return transposed;
}

/// Four blocks from shared memory. Each lane names row `lane % 8` of block `lane / 8`.
template <bool kTransposeEach = false>
CUKILN_DEVICE Blocks load_blocks(u32 row_address) {
  Blocks blocks;
#define CUKILN_LDMATRIX(suffix)                                                             \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])         \
               : "r"(row_address)                                                           \
               : "memory")
  if constexpr (kTransposeEach) {
    CUKILN_LDMATRIX(".trans");
  } else {
    CUKILN_LDMATRIX("");
  }
#undef CUKILN_LDMATRIX
  return blocks;
}

/// The inverse of `load_blocks`.
template <bool kTransposeEach = false>
CUKILN_DEVICE void store_blocks(u32 row_address, const Blocks& blocks) {
  if constexpr (kHas<Capability::stmatrix>) {
#define CUKILN_STMATRIX(suffix)                                               \
  asm volatile("stmatrix.sync.aligned.m8n8.x4" suffix                         \
               ".shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),      \
               "r"(blocks[0]), "r"(blocks[1]), "r"(blocks[2]), "r"(blocks[3]) \
               : "memory")
    if constexpr (kTransposeEach) {
      CUKILN_STMATRIX(".trans");
    } else {
      CUKILN_STMATRIX("");
    }
#undef CUKILN_STMATRIX
  } else {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const u32 address =
          __shfl_sync(kFullWarp, row_address, 8 * i + lane_index() / 4) + lane_index() % 4 * 4;
      const u32 pair = kTransposeEach ? transpose_block(blocks[i]) : blocks[i];
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(pair) : "memory");
    }
  }
}

}  // namespace cukiln
