// What the paged decode kernel is specialised on, and the sizes that follow.
#pragma once

#include <cukiln/device/basics.cuh>
#include "attention/paged_decode/arguments.cuh"

namespace cukiln::attention {

template <bool kCondition, class IfTrue, class IfFalse>
struct Choose {
  using Type = IfTrue;
};
template <class IfTrue, class IfFalse>
struct Choose<false, IfTrue, IfFalse> {
  using Type = IfFalse;
};

/// The queries that share a cache head are its rows, draft by draft. They are taken in bands of up to
/// kRowBlocks * 8. A warp serves one band, and a block a team of bands.
template <class QueryType, class CacheType, class OutType, int kHeadSize_, int kCacheHeads, int kGroup_,
          int kDrafts_, int kPageSize_, bool kSoftCap_, int kRowBlocks_, int kTileTokens_, int kWarps_,
          int kStages_, bool kEvictFirst_>
struct Shape {
  using Query = QueryType;
  using Out = OutType;
  static constexpr bool kFp8 = sizeof(CacheType) == 1;
  /// What the tensor cores multiply.
  using Operand = typename Choose<kFp8, f16, CacheType>::Type;

  static constexpr int kHeadSize = kHeadSize_, kGroup = kGroup_, kDrafts = kDrafts_, kPageSize = kPageSize_;
  static constexpr int kRowBlocks = kRowBlocks_, kTileTokens = kTileTokens_, kWarps = kWarps_;
  static constexpr int kStages = kStages_;
  static constexpr bool kSoftCap = kSoftCap_, kEvictFirst = kEvictFirst_;

  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kQueryHeads = kCacheHeads * kGroup;
  static constexpr int kRows = kDrafts * kGroup;
  static constexpr int kBandRows = smaller(kRows, kRowBlocks* kBlockRows);
  static constexpr int kHeadBands = ceil_div(kRows, kBandRows);
  static constexpr int kBands = kCacheHeads * kHeadBands;

  static constexpr int kTokenBytes = kHeadSize * sizeof(CacheType);
  static constexpr int kTileBytes = kTileTokens * kTokenBytes;
  /// A tile of keys, then one of values.
  static constexpr int kStageBytes = 2 * kTileBytes;
  static constexpr int kPartialFloats = kHeadSize + kRowExtras;

  static CUKILN_DEVICE int band_in_team(const DecodeProblem& problem) {
    return warp_index() & ((1 << problem.team_log2) - 1);
  }
  static CUKILN_DEVICE int band_of_warp(const DecodeProblem& problem, int team) {
    return (team << problem.team_log2) + band_in_team(problem);
  }
  /// The warps of one band take consecutive tiles, which together are a round.
  static CUKILN_DEVICE int round_tokens(const DecodeProblem& problem) {
    return kWarps * kTileTokens >> problem.team_log2;
  }
  static CUKILN_DEVICE int tile_of_warp(const DecodeProblem& problem) {
    return (warp_index() >> problem.team_log2) * kTileTokens;
  }

  /// Where 16 bytes of a token lie in a tile, swizzled so that eight tokens cover all banks.
  static CUKILN_DEVICE u32 tile_offset(int token, int piece) {
    return token * kTokenBytes + (piece ^ (kTokenBytes >= 128 ? token % 8 : token / 2 % 4)) * 16;
  }
};

/// One row of a band.
template <class S>
struct QueryRow {
  CUKILN_DEVICE QueryRow(u32 band, u32 row_in_band) {
    const u32 row = band % S::kHeadBands * S::kBandRows + row_in_band;
    exists = row_in_band < S::kBandRows && row < S::kRows;
    draft = row / S::kGroup;
    head = band / S::kHeadBands * S::kGroup + row % S::kGroup;
  }

  CUKILN_DEVICE i64 token(int request) const { return i64{request} * S::kDrafts + draft; }

  template <class T>
  CUKILN_DEVICE T* in(const HeadRows& rows, int request) const {
    return static_cast<T*>(rows.data) + token(request) * rows.token_stride + head * rows.head_stride;
  }

  bool exists;
  int draft, head;
};

template <class S>
struct SharedState {
  u8 tiles[S::kWarps][S::kStages][S::kStageBytes];
  /// A bit for each token of the tile that was read.
  u32 present[S::kWarps][S::kStages];
  /// For finding where the block starts.
  i64 warp_units[S::kWarps];
  int first_request, units_skipped;
};

}  // namespace cukiln::attention
