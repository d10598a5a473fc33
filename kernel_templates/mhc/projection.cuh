// The projection of a token's streams to its mix logits, in parts that the separate and the fused kernels
// share, so that both add in one order.
//
// A block owns a slice of 256 columns of every stream, holds the slice's weights in registers, and walks over
// tiles of 16 tokens. A lane has eight columns of two tokens: the order in which a product's terms are dealt
// to the tensor cores is free, so 16 bytes from memory are operands as they are. Each slice leaves partial
// sums.
#pragma once

#include "device/async_copy.cuh"
#include "device/grid_exchange.cuh"
#include "device/reduce.cuh"
#include "device/streams.cuh"
#include "device/tf32.cuh"

namespace cukiln {

constexpr int kSliceWarps = 8;
constexpr int kSliceThreads = kSliceWarps * kWarpSize;
constexpr int kSliceColumns = kSliceWarps * 4 * kStreamRun;
constexpr int kTileTokens = 16;
/// The slices' sums are added in this many interleaved chains, and the chains in a tree.
constexpr int kChains = 8;

/// A token's sums come in fours: first its sum of squares and three zeros, then its channels.
using Quad = Vector<float, 4>;

CUKILN_DEVICE Quad operator+(Quad a, const Quad& b) {
#pragma unroll
  for (int i = 0; i < 4; ++i) a[i] = __fadd_rn(a[i], b[i]);
  return a;
}

/// (channels, streams * hidden), and a gain for each column or null.
struct ProjectionWeights {
  const float* fn;
  const float* norm_weight;

  template <int kCount>
  CUKILN_DEVICE Vector<float, kCount> rounded(int channel, int columns, int column) const {
    auto weights = load<kCount>(fn + i64{channel} * columns + column);
    if (norm_weight != nullptr) {
      const auto gains = load<kCount>(norm_weight + column);
#pragma unroll
      for (int i = 0; i < kCount; ++i) weights[i] = __fmul_rn(weights[i], gains[i]);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) weights[i] = round_to_tf32(weights[i]);
    return weights;
  }
};

/// (quads, slices, tokens rounded up to whole tiles).
template <int kHidden, int kChannels>
struct PartialSums {
  static constexpr int kSlices = ceil_div(kHidden, kSliceColumns);
  static constexpr int kQuads = 1 + ceil_div(kChannels, 4);

  Quad* data;
  i64 padded_tokens;

  CUKILN_DEVICE Quad* at(int quad, int slice, i64 token) const {
    return data + (quad * kSlices + slice) * padded_tokens + token;
  }

  /// The whole block sums `count` tokens over the slices, and synchronises.
  CUKILN_DEVICE void gather(i64 first, int count, Quad (*totals)[kQuads]) const {
    for (int item = threadIdx.x; item < count * kQuads; item += blockDim.x) {
      const int quad = item / count, token = item % count;
      Quad chains[kChains] = {};
#pragma unroll 4
      for (int base = 0; base < kSlices; base += kChains) {
#pragma unroll
        for (int chain = 0; chain < kChains; ++chain) {
          if (base + chain < kSlices) chains[chain] = chains[chain] + *at(quad, base + chain, first + token);
        }
      }
      // The order of `reduce_lanes`, which the fused kernel uses.
      totals[token][quad] = ((chains[0] + chains[4]) + (chains[2] + chains[6])) +
                            ((chains[1] + chains[5]) + (chains[3] + chains[7]));
    }
    __syncthreads();
  }
};

/// One thread's part in a slice, for kChannelTiles * 8 channels.
template <int kStreams, int kHidden, int kChannels, int kChannelTiles>
class SliceProjection {
 public:
  using Partials = PartialSums<kHidden, kChannels>;
  using Runs = Vector<StoredRun, kStreams>;
  static constexpr int kQuads = 1 + 2 * kChannelTiles;
  using WarpSums = Quad[kSliceWarps][kTileTokens][kQuads];
  /// A place for each thread's run of each of its two tokens.
  using Slots = StoredRun[2][kSliceThreads];

  const int slice = blockIdx.x % Partials::kSlices;
  const int column = slice * kSliceColumns + (warp_index() * 4 + lane_index() % 4) * kStreamRun;
  const bool inside = kHidden % kSliceColumns == 0 || column < kHidden;

  CUKILN_DEVICE explicit SliceProjection(i64 tokens) : tokens_(tokens) {}

  /// The blocks of a slice take the tiles in turn.
  CUKILN_DEVICE int tile_count() const {
    return ceil_div(int(ceil_div(tokens_, kTileTokens) - blockIdx.x / Partials::kSlices), walkers());
  }
  CUKILN_DEVICE i64 first_token(int turn) const {
    return (blockIdx.x / Partials::kSlices + i64{turn} * walkers()) * kTileTokens;
  }
  CUKILN_DEVICE int row(int half) const { return lane_index() / 4 + 8 * half; }
  CUKILN_DEVICE i64 token(int turn, int half) const { return first_token(turn) + row(half); }
  CUKILN_DEVICE bool exists(int turn, int half) const { return inside && token(turn, half) < tokens_; }

  /// Starts copying the thread's part of a tile. Only this thread reads it, so no barrier is needed.
  template <int kCount>
  CUKILN_DEVICE void start_copies(const Streams& source, int turn, Slots (&slots)[kCount]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!exists(turn, half)) continue;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        copy_async<16>(&slots[i][half][threadIdx.x], source.at(token(turn, half), i, column));
      }
    }
  }
  /// Zeros past the last column. A token past the last holds anything, which reaches its own sums only.
  CUKILN_DEVICE Runs read(const Slots (&slots)[kStreams], int half) const {
    Runs runs{};
#pragma unroll
    for (int i = 0; i < kStreams; ++i) {
      if (inside) runs[i] = slots[i][half][threadIdx.x];
    }
    return runs;
  }

  CUKILN_DEVICE void load_weights(const ProjectionWeights& source) {
    // Two copies of the loop, so that no branch on the gains stands between the loads.
    source.norm_weight == nullptr ? load_rounded({source.fn, nullptr}) : load_rounded(source);
  }

  CUKILN_DEVICE void project(const Runs& upper, const Runs& lower, WarpSums& warp_sums) const {
    Quad sums[kChannelTiles] = {};
    float squares[2] = {};
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      const WideRun a = widen(upper[stream]), b = widen(lower[stream]);
      squares[0] = add_products(squares[0], a, a);
      squares[1] = add_products(squares[1], b, b);
#pragma unroll
      for (int i = 0; i < kStreamRun; i += 2) {
#pragma unroll
        for (int tile = 0; tile < kChannelTiles; ++tile) {
          const WideRun& weights = weights_[stream][tile];
          mma_tf32(sums[tile], {a[i], b[i], a[i + 1], b[i + 1]}, {weights[i], weights[i + 1]});
        }
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Quad* quads = warp_sums[warp_index()][row(half)];
      const float square_sum = reduce_lanes<4>(squares[half], Sum{});
      if (lane_index() % 4 == 0) quads[0] = {square_sum, 0, 0, 0};
#pragma unroll
      for (int tile = 0; tile < kChannelTiles; ++tile) {
        store(&quads[1][0] + 8 * tile + lane_index() % 4 * 2,
              Vector<float, 2>{sums[tile][2 * half], sums[tile][2 * half + 1]});
      }
    }
  }

  /// After a barrier. Thread 16q + t writes quad q of token t.
  CUKILN_DEVICE void publish(const WarpSums& warp_sums, int turn, const Partials& partials) const {
    const int own = threadIdx.x / kTileTokens, token = threadIdx.x % kTileTokens;
    const int quad = own == 0 ? 0 : own + first_channel() / 4;
    if (own >= kQuads || quad >= Partials::kQuads || (own == 0 && blockIdx.y != 0)) return;
    Quad total = warp_sums[0][token][own];
#pragma unroll
    for (int warp = 1; warp < kSliceWarps; ++warp) total = total + warp_sums[warp][token][own];
    store_live(partials.at(quad, slice, first_token(turn) + token), total);
  }

 private:
  static CUKILN_DEVICE int walkers() { return gridDim.x / Partials::kSlices; }
  static CUKILN_DEVICE int first_channel() {
    return kChannels <= kChannelTiles * 8 ? 0 : blockIdx.y * kChannelTiles * 8;
  }

  CUKILN_DEVICE void load_rounded(const ProjectionWeights& source) {
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
#pragma unroll
      for (int tile = 0; tile < kChannelTiles; ++tile) {
        // Past the last channel or column any weight would do, as long as it is not a NaN times a zero.
        const int channel = min(first_channel() + 8 * tile + lane_index() / 4, kChannels - 1);
        weights_[stream][tile] =
            source.rounded<kStreamRun>(channel, kStreams * kHidden, stream * kHidden + (inside ? column : 0));
        if (!inside) weights_[stream][tile] = {};
      }
    }
  }

  i64 tokens_;
  WideRun weights_[kStreams][kChannelTiles];
};

}  // namespace cukiln
