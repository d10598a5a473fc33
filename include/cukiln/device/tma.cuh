// Tile copies by the tensor memory accelerator (sm_90 and later). One thread starts each.
// Coordinates count elements, last axis first; what lies outside the tensor reads as zero.
#pragma once

#include <cukiln/device/mbarrier.cuh>

namespace cukiln {

#define CUKILN_TMA_LOAD(rank, coordinates, ...)                                                          \
  asm volatile("cp.async.bulk.tensor." rank                                                              \
               ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " coordinates "], [%2];" \
               :                                                                                         \
               : "r"(destination), "l"(&map), "r"(shared_address(&loaded)), __VA_ARGS__                  \
               : "memory")

CUKILN_DEVICE void tma_load(u32 destination, const TensorMap& map, Mbarrier& loaded, int x, int y) {
  CUKILN_TMA_LOAD("2d", "{%3, %4}", "r"(x), "r"(y));
}
CUKILN_DEVICE void tma_load(u32 destination, const TensorMap& map, Mbarrier& loaded, int x, int y, int z) {
  CUKILN_TMA_LOAD("3d", "{%3, %4, %5}", "r"(x), "r"(y), "r"(z));
}
CUKILN_DEVICE void tma_load(u32 destination, const TensorMap& map, Mbarrier& loaded, int x, int y, int z,
                            int w) {
  CUKILN_TMA_LOAD("4d", "{%3, %4, %5, %6}", "r"(x), "r"(y), "r"(z), "r"(w));
}

#undef CUKILN_TMA_LOAD

/// How soon L2 gives up the lines that a load brings in.
enum class Eviction : u64 { normal = 0x1000000000000000, first = 0x12F0000000000000 };

CUKILN_DEVICE void tma_load(u32 destination, const TensorMap& map, Mbarrier& loaded, Eviction eviction, int x,
                            int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(destination),
      "l"(&map), "r"(shared_address(&loaded)), "r"(x), "r"(y), "r"(z), "l"(u64(eviction))
      : "memory");
}

/// With `kBlocks` above 1, the tile and its bytes' count reach the same places in that many blocks of the
/// cluster.
template <int kBlocks>
CUKILN_DEVICE void tma_load_for_blocks(u32 destination, const TensorMap& map, Mbarrier& loaded,
                                       Eviction eviction, int x, int y, int z, int w) {
#define CUKILN_TMA_LOAD(multicast, mask)                                                               \
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
               ".L2::cache_hint [%0], [%1, {%3, %4, %5, %6}], [%2], " mask "%7;" ::"r"(destination),   \
               "l"(&map), "r"(shared_address(&loaded)), "r"(x), "r"(y), "r"(z), "r"(w),                \
               "l"(static_cast<u64>(eviction)), "h"(u16{(1 << kBlocks) - 1})                           \
               : "memory")
  if constexpr (kBlocks == 1) {
    CUKILN_TMA_LOAD("", "");
  } else {
    CUKILN_TMA_LOAD(".multicast::cluster", "%8, ");
  }
#undef CUKILN_TMA_LOAD
}

/// What lies outside the tensor is dropped. The tile's writers call `fence_async_proxy` first.
CUKILN_DEVICE void tma_store(const TensorMap& map, u32 source, int x, int y, int z) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
               "r"(source), "r"(x), "r"(y), "r"(z)
               : "memory");
}

/// Closes the group of stores that this thread has started since the last call.
CUKILN_DEVICE void commit_tma_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's latest `kPending` groups have read their shared memory.
template <int kPending = 0>
CUKILN_DEVICE void wait_tma_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

CUKILN_DEVICE void prefetch_tensor_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// True in one lane of a converged warp. Unlike a test of the lane index, it tells the compiler so.
CUKILN_DEVICE bool elect_one_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace cukiln
