// The norms of q and k in `delta_gradients`. A norm passes on only the part of a gradient across its input.
#pragma once

#include "delta/bwd/lane_sums.cuh"
#include "delta/bwd/value_sums.cuh"

namespace cukiln::delta {

/// The warps share out the chunks of both.
template <class C>
CUKILN_DEVICE void find_norms(bool normalises) {
  GradientShared<C>& shared = gradient_shared<C>();
  const int chunk = warp_index() % kChunks;
#pragma unroll
  for (int first = 0; first < 2; first += C::kWarps / kChunks) {
    const int which = first + warp_index() / kChunks;
    Tile squares{};
#pragma unroll
    for (int step = 0; step < C::kWarps; ++step) {
      const Blocks rows =
          load_blocks(shared.keys()[which].template address<Order::tokens_first>(chunk, step));
      add_product<typename C::T>(squares.items, rows, reordered(rows));
    }
    const int row = lane_index() / 4, below = row - lane_index() % 4 * 2;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float inverse =
          approximate_rsqrt((below == 0 ? squares[6 * half] : squares[6 * half + 1]) + kNormEpsilon);
      if (below == 0 || below == 1)
        shared.inverse_norms[which][chunk * kChunkTokens + 8 * half + row] = normalises ? inverse : 1;
    }
  }
}

template <class C>
CUKILN_DEVICE void sum_along_inputs(const KeyGradients& sums) {
  GradientShared<C>& shared = gradient_shared<C>();
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    TokenValues products;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk)
      add_rows(
          products, chunk,
          multiply(shared.keys()[which].channels(chunk), (which == 0 ? sums.queries : sums.reading)[chunk]));
    store_channel_sums(shared.channel_sums[which][warp_index()], products);
  }
}

/// After `sum_along_inputs` and a barrier. Ends with a barrier, when q and k have given way to their
/// gradients.
template <class C>
CUKILN_DEVICE void pass_through_norms(const KeyGradients& sums, const Problem& problem) {
  GradientShared<C>& shared = gradient_shared<C>();
  if (threadIdx.x < 2 * kStretchTokens) {
    const int which = threadIdx.x / kStretchTokens, token = threadIdx.x % kStretchTokens;
    const float inverse_norm = shared.inverse_norms[which][token];
    shared.shares[which][token] =
        problem.normalises ? shared.sum_of_warps(which, token) * inverse_norm * inverse_norm : 0;
  }
  __syncthreads();
#pragma unroll
  for (int which = 0; which < 2; ++which) {
    StretchTiles tiles;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const Vector<float, 4> shares = shared.shares[which].columns(chunk);
      Tile& tile = tiles[chunk] = shared.keys()[which].channels(chunk);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        tile[i] = (which == 0 ? sums.queries : sums.reading)[chunk][i] - tile[i] * of_column(shares, i);
      if constexpr (!C::kScalarGate) tile = scale_columns(tile, shared.unit_scales(which, chunk, problem));
    }
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) shared.keys()[which].set_channels(chunk, tiles[chunk]);
  }
  __syncthreads();
}

}  // namespace cukiln::delta
