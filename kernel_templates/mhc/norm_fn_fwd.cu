// RMS-normalises each token over all its streams, and projects it to the mix logits.
//
// `project_slices` is laid out in projection.cuh, and reading the residual bounds its speed. `finish_logits`
// adds the slices' sums and applies the normalisation.
#include "mhc/projection.cuh"

using namespace cukiln;

/// The grid is (slices * blocks for each slice, groups of channels).
template <int kStreams, int kHidden, int kChannels, int kChannelTiles, int kStages>
__global__ void __launch_bounds__(kSliceThreads, 1)
    project_slices(Streams residual, ProjectionWeights weights, PartialSums<kHidden, kChannels> partials,
                   i64 tokens) {
  using Projection = SliceProjection<kStreams, kHidden, kChannels, kChannelTiles>;
  struct Shared {
    typename Projection::Slots stages[kStages][kStreams];
    typename Projection::WarpSums warp_sums[2];
  };
  Shared& shared = dynamic_shared<Shared>();
  let_next_kernel_start();

  Projection projection(tokens);
  const auto start_tile = [&](int turn) {
    projection.start_copies(residual, turn, shared.stages[u32(turn) % kStages]);
    commit_async_copies();
  };
  // The weights would otherwise queue behind every stage.
  start_tile(0);
  projection.load_weights(weights);
#pragma unroll
  for (int turn = 1; turn < kStages; ++turn) start_tile(turn);

  const int tiles = projection.tile_count();
#pragma unroll 1
  for (int turn = 0; turn < tiles; ++turn) {
    const auto& stage = shared.stages[u32(turn) % kStages];
    wait_async_copies<kStages - 1>();
    projection.project(projection.read(stage, 0), projection.read(stage, 1), shared.warp_sums[turn % 2]);
    start_tile(turn + kStages);
    __syncthreads();
    projection.publish(shared.warp_sums[turn % 2], turn, partials);
  }
}

/// `products` and `square_sums` may both be null.
template <int kStreams, int kHidden, int kChannels, int kTokens, int kThreads>
__global__ void __launch_bounds__(kThreads)
    finish_logits(PartialSums<kHidden, kChannels> partials, float* logits, float* products,
                  float* square_sums, float eps, i64 tokens) {
  __shared__ Quad totals[kTokens][PartialSums<kHidden, kChannels>::kQuads];
  const i64 first = i64{blockIdx.x} * kTokens;
  const int count = min(tokens - first, i64{kTokens});
  wait_for_earlier_kernels();
  partials.gather(first, count, totals);
  for (int item = threadIdx.x; item < count * kChannels; item += kThreads) {
    const int token = item / kChannels, channel = item % kChannels;
    const float square_sum = totals[token][0][0], product = totals[token][1 + channel / 4][channel % 4];
    logits[first * kChannels + item] = __fmul_rn(product, inverse_rms(square_sum, kStreams * kHidden, eps));
    if (products == nullptr) continue;
    products[first * kChannels + item] = product;
    if (channel == 0) square_sums[first + token] = square_sum;
  }
}
