// The projection of a token's streams to its mix logits, in parts that every kernel shares, so that all add
// in one order.
//
// A block owns a slice of 256 columns of every stream, holds the slice's weights in the registers of eight
// warps, and walks over tiles of 16 tokens. A lane has eight columns of two tokens: the order in which a
// product's terms are dealt to the tensor cores is free, so 16 bytes from memory are operands as they are.
// Each slice leaves partial sums.
#pragma once

#include <cukiln/device/reduce.cuh>
#include <cukiln/device/tf32.cuh>
#include "common/streams.cuh"
#include "mhc/arguments.cuh"

namespace cukiln {

/// The slices' sums are added in this many interleaved chains, and the chains in a tree.
constexpr int kChains = 4;

/// A token's sums come in fours: first its sum of squares and three zeros, then its channels.
using Quad = Vector<float, 4>;

CUKILN_DEVICE Quad operator+(Quad a, const Quad& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) a[i] = __fadd_rn(a[i], b[i]);
  return a;
}

/// A slice's sums give up their lowest bit, which the single pass needs to tell new sums from old.
CUKILN_DEVICE Quad with_low_bits(Quad sums, u32 bit) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = __uint_as_float((__float_as_uint(sums[i]) & ~1U) | bit);
  return sums;
}

CUKILN_DEVICE Quad add_chains(const Quad (&chains)[kChains]) {
  return (chains[0] + chains[1]) + (chains[2] + chains[3]);
}

struct ProjectionWeights : ProjectionData {
  template <int kCount>
  CUKILN_DEVICE Vector<float, kCount> gains(int column) const {
    if (norm_weight != nullptr) return load<kCount>(norm_weight + column);
    Vector<float, kCount> ones;
#pragma unroll
    for (int i = 0; i < kCount; ++i) ones[i] = 1;
    return ones;
  }

  template <int kCount>
  static CUKILN_DEVICE Vector<float, kCount> rounded(Vector<float, kCount> weights,
                                                     const Vector<float, kCount>& gains) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) weights[i] = product_for_tf32(weights[i], gains[i]);
    return weights;
  }
};

/// A block's slice and tiles, in a grid of slices * walkers. The walkers of a slice take the tiles in turn.
template <int kHidden>
struct SliceWalk {
  static constexpr int kSlices = ceil_div(kHidden, kSliceColumns);

  int tokens;

  static CUKILN_DEVICE int slice() { return blockIdx.x % kSlices; }
  static CUKILN_DEVICE int walker() { return blockIdx.x / kSlices; }
  static CUKILN_DEVICE int first_token(int turn) {
    return (walker() + turn * int(gridDim.x / kSlices)) * kTileTokens;
  }
  static CUKILN_DEVICE bool has_column(int in_slice) {
    return kHidden % kSliceColumns == 0 || slice() * kSliceColumns + in_slice < kHidden;
  }
  CUKILN_DEVICE bool has_tile(int turn) const { return first_token(turn) < tokens; }
};

/// One thread's part in a slice, for kChannelTiles * 8 channels.
template <int kStreams, int kHidden, int kChannelTiles>
class SliceProjection {
 public:
  static constexpr int kQuads = 1 + 2 * kChannelTiles;
  using Tile = StoredRun[kTileTokens][kStreams][kWarpSize];
  using WarpSums = Quad[kSliceWarps][kTileTokens][kQuads];

  struct LaneSums {
    Quad channels[kChannelTiles];
    float squares[2];
  };

  /// Which of the slice's runs of columns this thread has.
  static CUKILN_DEVICE int run() { return warp_index() * 4 + lane_index() % 4; }

  /// `read(channel, stream, column)` gives a run of unrounded weights, by the block's own numbering of the
  /// channels.
  template <class Read>
  CUKILN_DEVICE void load_weights(const ProjectionWeights& source, Read read) {
    const bool inside = SliceWalk<kHidden>::has_column(run() * kStreamRun);
    const int column = inside ? SliceWalk<kHidden>::slice() * kSliceColumns + run() * kStreamRun : 0;
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      const WideRun gains = source.gains<kStreamRun>(stream * kHidden + column);
#pragma unroll
      for (int tile = 0; tile < kChannelTiles; ++tile) {
        weights_[stream][tile] = source.rounded(read(8 * tile + lane_index() / 4, stream, column), gains);
        if (!inside) weights_[stream][tile] = {};
      }
    }
  }

  /// The tile holds zeros past the last column.
  CUKILN_DEVICE LaneSums project(const Tile& tile) const {
    LaneSums sums{};
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      const StoredRun upper = tile[lane_index() / 4][stream][run()],
                      lower = tile[lane_index() / 4 + 8][stream][run()];
      const WideRun a = widen(upper), b = widen(lower);
      sums.squares[0] = add_products(sums.squares[0], a, a);
      sums.squares[1] = add_products(sums.squares[1], b, b);
#pragma unroll
      for (int i = 0; i < kStreamRun; i += 2) {
#pragma unroll
        for (int group = 0; group < kChannelTiles; ++group) {
          const WideRun& weights = weights_[stream][group];
          mma_tf32(sums.channels[group], {a[i], b[i], a[i + 1], b[i + 1]}, {weights[i], weights[i + 1]});
        }
      }
    }
    return sums;
  }

  static CUKILN_DEVICE void write(const LaneSums& sums, WarpSums& warp_sums) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Quad* quads = warp_sums[warp_index()][lane_index() / 4 + 8 * half];
      const float square_sum = reduce_lanes<4>(sums.squares[half], Sum{});
      if (lane_index() % 4 == 0) quads[0] = {square_sum, 0, 0, 0};
#pragma unroll
      for (int group = 0; group < kChannelTiles; ++group) {
        store(&quads[1][0] + 8 * group + lane_index() % 4 * 2,
              Vector<float, 2>{sums.channels[group][2 * half], sums.channels[group][2 * half + 1]});
      }
    }
  }

  /// Once every warp has written.
  static CUKILN_DEVICE Quad slice_sum(const WarpSums& warp_sums, int row, int quad, u32 low_bit) {
    Quad total = warp_sums[0][row][quad];
#pragma unroll
    for (int warp = 1; warp < kSliceWarps; ++warp) total = total + warp_sums[warp][row][quad];
    return with_low_bits(total, low_bit);
  }

 private:
  WideRun weights_[kStreams][kChannelTiles];
};

}  // namespace cukiln
