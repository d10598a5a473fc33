// Tile copies by the tensor memory accelerator (sm_90 and later). One thread starts each.
// Coordinates count elements, last axis first; what lies outside the tensor reads as zero.
#pragma once

#include "device/mbarrier.cuh"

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

/// True in one lane of a converged warp. Unlike a test of the lane index, it tells the compiler so.
CUKILN_DEVICE bool elect_one_lane() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected != 0;
}

}  // namespace cukiln
