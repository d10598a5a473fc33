// The sizes that follow from a tiling, and the block's shared memory.
#pragma once

#include <cukiln/device/tma.cuh>
#include <cukiln/device/vector.cuh>
#include "gemm/tiles.cuh"

namespace cukiln::gemm::sm90 {

/// A stage of a arrives in `kBoxesOfA` boxes, and a warp has room to stage `kStagedPanels` panels of results.
template <class T, int kBoxesOfA, int kStagedPanels>
struct Shape : T {
  static constexpr int kPiecesOfA = kBoxesOfA;
  /// Turns can be drawn where one warp alone follows them.
  static constexpr bool kMayDraw = !T::kScaled && T::kCluster == 1 && T::kForm != Form::batched;

  /// Warpgroups that multiply, and the slabs of each.
  static constexpr int kSlabs = T::kRows == 256 ? 2 : 1;
  static constexpr int kConsumers = ceil_div(T::kRows, kSlabs* kSlabRows);
  /// The warpgroups' slabs interleave, so that they share a tile that is half empty.
  static constexpr int kSlabStep = kConsumers * kSlabRows;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kThreads = (kConsumers + 1) * 128;

  /// The widest run of a tile's columns that never spans two scales of b.
  static constexpr int kRunColumns = smaller(T::kColumns & -T::kColumns, kScaleBlock);
  static constexpr int kRuns = T::kColumns / kRunColumns;

  /// Results leave in panels of one strip's rows: swizzled ones of 128 bytes if they fit, else the whole
  /// width.
  static constexpr bool kSwizzledPanels = T::kOutColumns % 64 == 0;
  static constexpr int kPanelColumns = kSwizzledPanels ? 64 : T::kOutColumns;
  static constexpr int kPanelBytes = kStripRows * kPanelColumns * 2;
  static constexpr int kPanelsAcross = T::kOutColumns / kPanelColumns;
  static constexpr int kStaged = kStagedPanels;
};

/// One warp's strip of a slab, as WGMMA lays it out.
template <class S>
using Sums = Vector<float, S::kColumns / 2>;

/// Scales travel in chunks of this many blocks along k.
constexpr int kChunkBlocks = 4;

template <class S>
struct Shared {
  struct Stage {
    u8 a[S::kDepth][S::kRows * kBlockBytes];
    u8 b[S::kDepth][S::kColumns * kBlockBytes];
  };
  struct Chunk {
    /// Every lane that reads scales arrives here for itself.
    Mbarrier read;
    /// The padding spreads a warp's copies, of 8 rows by 4 blocks, over all banks.
    alignas(16) float a[kChunkBlocks][S::kScaled ? round_up(S::kRows, 32) + 8 : 1];
    Vector<float, S::kRuns <= 2 ? S::kRuns : round_up(S::kRuns, 4)> b[kChunkBlocks];
  };

  static constexpr int kStagingBytes = S::kConsumerWarps * S::kStaged * S::kPanelBytes;
  static constexpr int kBytesPerStage = sizeof(Stage) + sizeof(Tile) + 2 * sizeof(Mbarrier);

  /// A chunk arrives with the first stage that uses it. There are as many as the stages in the ring can use
  /// at once, wherever in a tile the oldest stage is, and one on its way, so that scales never hold a stage
  /// up.
  __device__ static constexpr int chunks_for(int stages) {
    if (!S::kScaled) return 1;
    int most = 1;
    for (int back = 1; back <= smaller(S::kBlocks / S::kDepth, 2 * kChunkBlocks); ++back) {
      int chunks = 1;
      for (int i = 1; i < stages; ++i)
        chunks += (S::kBlocks + (i - back) * S::kDepth) % S::kBlocks % kChunkBlocks == 0;
      most = larger(most, chunks);
    }
    return most + 1;
  }
  __device__ static constexpr int stages_that_fit() {
    int stages = 16;
    while (stages * kBytesPerStage + chunks_for(stages) * sizeof(Chunk) + kStagingBytes > kSm90SharedBytes)
      --stages;
    return stages;
  }
  static constexpr int kStages = stages_that_fit();
  static constexpr int kChunks = chunks_for(kStages);
  using StageCursor = RingCursor<kStages>;
  using ChunkCursor = RingCursor<kChunks>;

  // A WGMMA reads 64 rows of a tile that has fewer. What follows the tile only reaches rows that are never
  // stored.
  Stage stages[kStages];
  u8 staging[S::kConsumerWarps][S::kStaged][S::kPanelBytes];
  Chunk chunks[kChunks];
  /// Set for a tile's first stage.
  Tile tiles[kStages];
  Mbarrier full[kStages];
  Mbarrier empty[kStages];

  CUKILN_DEVICE void wait_full(StageCursor at) { full[at.slot].wait(at.lap); }
  CUKILN_DEVICE void wait_empty(StageCursor at) { empty[at.slot].wait(at.lap ^ 1); }

  static_assert(kStages >= 2 && S::kBlocks % S::kDepth == 0 && kChunkBlocks % S::kDepth == 0);
  static_assert((kStages - 1) * sizeof(Stage) + (S::kDepth - 1) * sizeof(Stage::a[0]) +
                    kSlabRows * kBlockBytes <=
                kSm90SharedBytes);
};

}  // namespace cukiln::gemm::sm90
