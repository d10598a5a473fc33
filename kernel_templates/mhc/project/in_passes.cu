// The projection in two kernels, for the shapes and GPUs that project_in_one_pass.cu does not serve.
//
// `project_slices` is laid out in projection.cuh, and reading the residual bounds its speed. `finish_sums`
// adds the slices' sums, and makes logits or mixes of them.
#include <cukiln/device/async_copy.cuh>
#include "mhc/project/finishers.cuh"

using namespace cukiln;

/// (quads, slices, tokens rounded up to whole tiles).
template <int kHidden, int kChannels>
struct PartialSums : PartialSumsData<Quad> {
  static constexpr int kSlices = SliceWalk<kHidden>::kSlices;
  static constexpr int kQuads = 1 + ceil_div(kChannels, 4);

  CUKILN_DEVICE Quad& at(int quad, int slice, i64 token) const {
    return data[(quad * kSlices + slice) * padded_tokens + token];
  }
};

/// The grid is (slices * walkers, groups of channels).
template <int kStreams, int kHidden, int kChannels, int kChannelTiles, int kStages, int kSharedBytes>
__global__ void __launch_bounds__(kSliceThreads, 1)
    project_slices(Streams residual, ProjectionWeights weights, PartialSums<kHidden, kChannels> partials,
                   i64 tokens) {
  using Projection = SliceProjection<kStreams, kHidden, kChannelTiles>;
  struct Shared {
    typename Projection::Tile stages[kStages];
    typename Projection::WarpSums warp_sums;
  };
  static_assert(sizeof(Shared) <= kSharedBytes);
  Shared& shared = dynamic_shared<Shared>();
  let_next_kernel_start();

  const SliceWalk<kHidden> walk{int(tokens)};
  const auto start_tile = [&](int turn) {
    const int column = walk.slice() * kSliceColumns + lane_index() * kStreamRun;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = warp_index() + half * kSliceWarps;
      const i64 token = walk.first_token(turn) + row;
      const bool present = token < tokens && column < kHidden;
#pragma unroll
      for (int stream = 0; stream < kStreams; ++stream) {
        copy_async_16(shared_address(&shared.stages[u32(turn) % kStages][row][stream][lane_index()]),
                      present ? residual.at(token, stream, column) : residual.data, present);
      }
    }
    commit_async_copies();
  };
  // The weights would otherwise queue behind every stage.
  start_tile(0);
  const int first_channel = blockIdx.y * kChannelTiles * 8;
  Projection projection;
  projection.load_weights(weights, [&](int channel, int stream, int column) {
    return load<kStreamRun>(
        weights.fn + (min(first_channel + channel, kChannels - 1) * kStreams + stream) * kHidden + column);
  });
#pragma unroll
  for (int turn = 1; turn < kStages; ++turn) start_tile(turn);

  const int own = threadIdx.x / kTileTokens, row = threadIdx.x % kTileTokens;
  const int quad = own == 0 ? 0 : own + first_channel / 4;
  const bool publishes = own < Projection::kQuads && quad < partials.kQuads && (own != 0 || blockIdx.y == 0);

#pragma unroll 1
  for (int turn = 0; walk.has_tile(turn); ++turn) {
    wait_async_copies<kStages - 1>();
    __syncthreads();
    projection.write(projection.project(shared.stages[u32(turn) % kStages]), shared.warp_sums);
    __syncthreads();
    start_tile(turn + kStages);
    if (publishes) {
      partials.at(quad, walk.slice(), walk.first_token(turn) + row) =
          projection.slice_sum(shared.warp_sums, row, own, 0);
    }
  }
  wait_async_copies<0>();
}

/// A block takes a tile.
template <class Finisher>
__global__ void __launch_bounds__(kTileTokens* kTokenLanes)
    finish_sums(PartialSums<Finisher::kHidden, Finisher::kChannels> partials, Finisher finisher, i64 tokens) {
  using Partials = decltype(partials);
  __shared__ Quad totals[kTileTokens][Partials::kQuads];
  const i64 first = i64{blockIdx.x} * kTileTokens;
  wait_for_earlier_kernels();
  for (int quad = threadIdx.x / kTileTokens; quad < Partials::kQuads; quad += kTokenLanes) {
    const int row = threadIdx.x % kTileTokens;
    Quad chains[kChains] = {};
#pragma unroll 8
    for (int base = 0; base < Partials::kSlices; base += kChains) {
#pragma unroll
      for (int chain = 0; chain < kChains; ++chain) {
        if (base + chain < Partials::kSlices)
          chains[chain] = chains[chain] + partials.at(quad, base + chain, first + row);
      }
    }
    totals[row][quad] = add_chains(chains);
  }
  __syncthreads();
  const int row = threadIdx.x / kTokenLanes;
  if (first + row < tokens) finisher.finish(totals[row], first + row, threadIdx.x % kTokenLanes);
}
