// What the MLA decode kernel is specialised on, and its shared memory.
#pragma once

#include <cukiln/device/barrier_ring.cuh>
#include "attention/mla_decode/results.cuh"

namespace cukiln::attention::mla {

/// Tokens or query rows in shared memory, as TMA writes and WGMMA reads them: by group, then by panel, then
/// by row, with the 16-byte pieces of a row swizzled.
template <class T, int kChannels>
struct Panels {
  static constexpr int kRowBytes = kPanelChannels * sizeof(T), kRowPieces = kRowBytes / 16;
  static constexpr int kPanelBytes = kGroupRows * kRowBytes;
  static constexpr int kGroupBytes = kChannels / kPanelChannels * kPanelBytes;

  static CUKILN_DEVICE u32 offset(u32 row, u32 panel, u32 piece) {
    const u32 swizzle = row % kGroupRows * kRowPieces / kGroupRows;
    return row / kGroupRows * kGroupBytes + row % kGroupRows * kRowBytes + (piece ^ swizzle) * 16 +
           panel * kPanelBytes;
  }
  /// By the piece's number in the whole row.
  static CUKILN_DEVICE u32 offset(u32 row, u32 piece) {
    return offset(row, piece / kRowPieces, piece % kRowPieces);
  }
};

template <class Query, class Cache>
struct OperandOf {
  using Type = Query;
};
template <class Query>
struct OperandOf<Query, e4m3> {
  using Type = f16;
};

template <class QueryType, class CacheType, int kChannels_, int kBandRows_, int kTileTokens_, int kStages_,
          int kClusterBlocks_, bool kEvictFirst_>
struct Shape {
  using Query = QueryType;
  using Cache = CacheType;
  /// What the tensor cores multiply.
  using Operand = typename OperandOf<Query, Cache>::Type;
  using TileLayout = Panels<Cache, kChannels_>;
  using QueryLayout = Panels<Operand, kChannels_>;

  static constexpr int kChannels = kChannels_, kBandRows = kBandRows_, kTileTokens = kTileTokens_;
  static constexpr int kStages = kStages_, kClusterBlocks = kClusterBlocks_;
  static constexpr bool kEvictFirst = kEvictFirst_;
  static constexpr bool kFp8 = sizeof(Cache) == 1, kHopper = kHas<Capability::wgmma>;
  static constexpr bool kHasMultipliers = has_multipliers(kHopper, kFp8, kBandRows);

  static constexpr int kChunks = kTileTokens / kChunkTokens, kScorerThreads = kChunks * kWarpSize;
  static constexpr int kChunkBytes = kChunkTokens * kChannels * sizeof(Cache);
  /// The weights of one chunk: for each 8 rows, two 8x8 blocks.
  static constexpr int kChunkWeightBytes = kBandRows * kChunkTokens * sizeof(Operand);

  /// A warp's 16 tokens or channels by the band's rows. Item i of a lane is in the half `half_of(i)`, and in
  /// the lane's column `column_of(i)`.
  static constexpr int kItems = kBandRows / 2, kColumns = kBandRows / 4;
  using Sums = Vector<float, kItems>;
  static CUKILN_DEVICE int half_of(int item) { return item / 2 % 2; }
  static CUKILN_DEVICE int column_of(int item) { return item / 4 * 2 + item % 2; }
  static CUKILN_DEVICE int item_of(int column, int half) { return column / 2 * 4 + half * 2 + column % 2; }
  static CUKILN_DEVICE int row_of(int column) { return column / 2 * 8 + lane_index() % 4 * 2 + column % 2; }

  static CUKILN_DEVICE int first_row() { return blockIdx.x * kBandRows; }
};

/// What the loader tells the others about the tile in a stage.
struct Tile {
  /// Negative after the block's last tile.
  int request;
  /// Of the piece's partial results; negative if it is the whole request.
  int slot;
  /// From the tile's first token to the request's end.
  int tokens_left;
  bool begins_piece, ends_piece;
  /// Whether some row does not see some token.
  bool is_ragged;
  /// How many of each chunk's tokens exist.
  u8 present[4];
};

/// What the scorers tell the summers about a tile.
struct alignas(4) Errand {
  bool is_past_end, has_fades, ends_piece, is_partial;
};

template <class S>
struct Shared {
  u8 stages[S::kStages][S::kChunks * S::kChunkBytes];
  u8 queries[S::kBandRows * S::kChannels * sizeof(typename S::Operand)];
  u8 weights[S::kChunks * S::kChunkWeightBytes];

  /// These go with the weights: what multiplies each row's sums before the tile, if any changes, and at the
  /// end of a piece what multiplies them then and where they go.
  float fades[S::kBandRows], scales[S::kBandRows];
  void* destinations[S::kBandRows];
  Errand errand;

  /// For the scorers among themselves.
  float of_warps[S::kChunks][S::kBandRows], references[S::kBandRows];

  Tile tiles[S::kStages];
  BarrierRing<S::kStages> announced, loaded, released;
  Mbarrier weighed, summed, multiplied, taken;

  /// From the multipliers to the scorers, if there are any.
  Vector<float, 4> products[S::kHasMultipliers ? S::kItems / 4 : 1]
                           [S::kHasMultipliers ? S::kScorerThreads : 1];
};

template <class S>
CUKILN_DEVICE Shared<S>& shared_of() {
  return dynamic_shared<Shared<S>>();
}

}  // namespace cukiln::attention::mla
