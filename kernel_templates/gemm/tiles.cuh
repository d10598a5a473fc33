// A product's fixed sizes and its tiles, as both main loops see them.
#pragma once

#include "common/silu.cuh"
#include "gemm/arguments.cuh"

namespace cukiln::gemm {

/// With `kHasUp` the result is SiLU(a * transpose(b)) times a * transpose(up).
template <class Operand, class Result, int kFormCode, int kSizeN, int kSizeK, bool kHasUp>
struct Sizes {
  using Out = Result;
  static constexpr auto kForm = static_cast<Form>(kFormCode);
  static constexpr bool kScaled = kSameType<Operand, e4m3>;
  static constexpr bool kGated = kHasUp;
  static constexpr int kN = kSizeN;
  static constexpr int kRowBytes = kSizeK * sizeof(Operand);
  static constexpr int kBlocks = ceil_div(kRowBytes, kBlockBytes);
  static constexpr bool kWholeBlocks = kRowBytes % kBlockBytes == 0;

  static_assert(!(kScaled && kGated), "up has no scales");
};

/// A tile is `kTileRows` of a by `kTileColumns` rows of b, or of b and up together. A stage of the pipeline
/// holds `kStageBlocks` blocks along k.
template <class OfSizes, int kTileRows, int kTileColumns, int kStageBlocks, int kPairingCode = 0>
struct Tiles : OfSizes {
  static constexpr int kRows = kTileRows;
  static constexpr int kColumns = kTileColumns;
  static constexpr int kOutColumns = OfSizes::kGated ? kColumns / 2 : kColumns;
  static constexpr int kDepth = kStageBlocks;

  static constexpr auto kPairing = static_cast<Pairing>(kPairingCode);
  static constexpr int kBlocksPerA = kPairing == Pairing::same_a ? 2 : 1;
  static constexpr int kBlocksPerB = kPairing == Pairing::same_b ? 2 : 1;
  static constexpr int kCluster = kBlocksPerA * kBlocksPerB;
};

/// The rows from `row` and the columns from `column` of one group. An idle half of a pair has no rows.
struct alignas(16) Tile {
  int group;
  int row;
  int rows;
  int column;
};

/// The group of the tile that ends a block's work.
constexpr int kNoGroup = -1;

/// Which matrix of a, of its scales and of the result a tile lies in.
template <class S>
CUKILN_DEVICE int matrix_of(const Tile& tile) {
  return S::kForm == Form::batched || S::kForm == Form::masked ? tile.group : 0;
}

/// A place in a ring of slots, and whether it has been around an odd number of times.
template <int kSlots>
struct RingCursor {
  int slot = 0;
  int lap = 0;

  CUKILN_DEVICE void advance() {
    if (++slot == kSlots) slot = 0, lap ^= 1;
  }
};

CUKILN_DEVICE float swiglu(float gate, float up) { return estimate_silu(gate) * up; }

}  // namespace cukiln::gemm
