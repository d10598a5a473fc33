// The sizes that follow from a tiling, and the block's shared memory.
#pragma once

#include <cukiln/device/shared_memory.cuh>
#include "gemm/tiles.cuh"

namespace cukiln::gemm::portable {

/// Each multiplying warp owns a patch of the tile.
template <class T, int kRowsOfPatch, int kColumnsOfPatch>
struct Shape : T {
  static constexpr int kPatchRows = kRowsOfPatch;
  static constexpr int kPatchColumns = kColumnsOfPatch;
  static constexpr int kPatchesAcross = T::kColumns / kPatchColumns;
  static constexpr int kMultiplierThreads = T::kRows / kPatchRows * kPatchesAcross * kWarpSize;
  static constexpr int kThreads = kMultiplierThreads + kLoaderThreads;

  static_assert(kScaleBlock % T::kColumns == 0, "a tile has one scale of b");
  static_assert(kPatchColumns % (T::kGated ? 16 : 8) == 0);
};

/// With a gate, each 8 rows of b are followed by the same rows of up, so that a lane has both of its sums.
template <class S>
struct alignas(128) Stage {
  u8 a[S::kDepth][S::kRows * kBlockBytes];
  u8 b[S::kDepth][S::kColumns * kBlockBytes];
  float a_scale[S::kDepth][S::kRows];
  float b_scale[S::kDepth];
  Tile tile;
};

template <class S>
struct Shared {
  static constexpr int kStages = kPortableSharedBytes / sizeof(Stage<S>);
  static_assert(kStages >= 3);

  Stage<S> stages[kStages];
};

/// All threads meet here once for each stage, from either role's loop.
CUKILN_DEVICE void meet() { asm volatile("barrier.sync 0;" ::: "memory"); }

}  // namespace cukiln::gemm::portable
