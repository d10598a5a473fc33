// The sizes that follow from a tiling, and the block's shared memory.
#pragma once

#include <cukiln/device/tma.cuh>
#include <cukiln/device/vector.cuh>
#include "gemm/fp8/arguments.cuh"

namespace cukiln::gemm {

/// A tile is `kTileRows` of a by `kTileColumns` rows of b. A stage of the pipeline holds `kStageBlocks`
/// blocks along k, and a warp has room to stage `kStagedPanels` panels of results.
template <int kSizeN, int kSizeK, int kTileRows, int kTileColumns, int kPairingCode, int kStageBlocks,
          int kStagedPanels>
struct Shape {
  static constexpr int kN = kSizeN;
  static constexpr int kBlocks = ceil_div(kSizeK, kScaleBlock);
  static constexpr bool kWholeBlocks = kSizeK % kScaleBlock == 0;
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kDepth = kStageBlocks;

  static constexpr auto kPairing = static_cast<Pairing>(kPairingCode);
  static constexpr int kBlocksPerA = kPairing == Pairing::same_a ? 2 : 1;
  static constexpr int kBlocksPerB = kPairing == Pairing::same_b ? 2 : 1;
  static constexpr int kCluster = kBlocksPerA * kBlocksPerB;

  /// Warpgroups that multiply, and the slabs of each.
  static constexpr int kSlabs = kRows == 256 ? 2 : 1;
  static constexpr int kConsumers = ceil_div(kRows, kSlabs* kSlabRows);
  /// The warpgroups' slabs interleave, so that they share a tile that is half empty.
  static constexpr int kSlabStep = kConsumers * kSlabRows;
  static constexpr int kConsumerWarps = 4 * kConsumers;
  static constexpr int kThreads = (kConsumers + 1) * 128;

  /// The widest run of a tile's columns that never spans two scales of b.
  static constexpr int kRunColumns = smaller(kColumns & -kColumns, kScaleBlock);
  static constexpr int kRuns = kColumns / kRunColumns;

  /// Results leave in panels of one strip's rows: swizzled ones of 128 bytes if they fit, else the whole
  /// width.
  static constexpr bool kSwizzledPanels = kColumns % 64 == 0;
  static constexpr int kPanelColumns = kSwizzledPanels ? 64 : kColumns;
  static constexpr int kPanelBytes = kStripRows * kPanelColumns * 2;
  static constexpr int kPanelsAcross = kColumns / kPanelColumns;
  static constexpr int kStaged = kStagedPanels;
};

/// One warp's strip of a slab, as WGMMA lays it out.
template <class S>
using Sums = Vector<float, S::kColumns / 2>;

/// The rows from `row` and the columns from `column` of one group. An idle half of a pair has no rows.
struct alignas(16) Tile {
  int group;
  int row;
  int rows;
  int column;
};

/// The group of the tile that ends a block's work.
constexpr int kNoGroup = -1;
/// Scales travel in chunks of this many blocks along k.
constexpr int kChunkBlocks = 4;

/// A place in a ring of slots, and whether it has been around an odd number of times.
template <int kSlots>
struct RingCursor {
  int slot = 0;
  int lap = 0;

  CUKILN_DEVICE void advance() {
    if (++slot == kSlots) slot = 0, lap ^= 1;
  }
};

template <class S>
struct Shared {
  struct Stage {
    u8 a[S::kDepth][S::kRows * kScaleBlock];
    u8 b[S::kDepth][S::kColumns * kScaleBlock];
  };
  struct Chunk {
    /// Set in a tile's first chunk.
    Tile tile;
    /// Every lane that reads scales arrives here for itself.
    Mbarrier read;
    /// The padding spreads a warp's copies, of 8 rows by 4 blocks, over all banks.
    alignas(16) float a[kChunkBlocks][round_up(S::kRows, 32) + 8];
    Vector<float, S::kRuns <= 2 ? S::kRuns : round_up(S::kRuns, 4)> b[kChunkBlocks];
  };

  static constexpr int kStagingBytes = S::kConsumerWarps * S::kStaged * S::kPanelBytes;
  static constexpr int kBarrierBytes = 256;

  /// A chunk arrives with the first stage that uses it. There are as many as the stages in the ring can use
  /// at once, wherever in a tile the oldest stage is, and one on its way, so that scales never hold a stage
  /// up.
  __device__ static constexpr int chunks_for(int stages) {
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
    while (stages * sizeof(Stage) + chunks_for(stages) * sizeof(Chunk) + kStagingBytes + kBarrierBytes >
           kSharedBytes)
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
  Mbarrier full[kStages];
  Mbarrier empty[kStages];

  CUKILN_DEVICE void wait_full(StageCursor at) { full[at.slot].wait(at.lap); }
  CUKILN_DEVICE void wait_empty(StageCursor at) { empty[at.slot].wait(at.lap ^ 1); }

  static_assert(kStages >= 2 && S::kBlocks % S::kDepth == 0 && kChunkBlocks % S::kDepth == 0);
  static_assert((kStages - 1) * sizeof(Stage) + (S::kDepth - 1) * sizeof(Stage::a[0]) +
                    kSlabRows * kScaleBlock <=
                kSharedBytes);
};

}  // namespace cukiln::gemm
