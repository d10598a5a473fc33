// Sums along the rows and the columns of a warp's tiles, in f32 and in a fixed order.
#pragma once

#include "delta/bwd/shared.cuh"

namespace cukiln::delta {

/// A lane's four columns of each chunk.
using TokenValues = Vector<float, 4 * kChunks>;

CUKILN_DEVICE void add_rows(TokenValues& sums, int chunk, const Tile& tile) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[4 * chunk + i] = tile[i / 2 * 4 + i % 2] + tile[i / 2 * 4 + i % 2 + 2];
}

/// Adds up the lanes that share columns, and stores a sum for each token. Each exchange halves a lane's
/// share.
template <int kCount>
CUKILN_DEVICE void store_channel_sums(float* by_token, const Vector<float, kCount>& values) {
  if constexpr (kCount == 2) {
    store(by_token + 2 * lane_index(), values);
  } else {
    const bool is_upper = (lane_index() & kCount) != 0;
    Vector<float, kCount / 2> kept;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const float lower = values[i], upper = values[kCount / 2 + i];
      kept[i] = (is_upper ? upper : lower) + __shfl_xor_sync(kFullWarp, is_upper ? lower : upper, kCount);
    }
    store_channel_sums(by_token, kept);
  }
}

/// Replaces each entry by `earlier` plus the sum of those before it in its row, and adds the row to
/// `earlier`.
CUKILN_DEVICE void sum_those_before(Tile& tile, Vector<float, 2>& earlier) {
#pragma unroll
  for (int i = 0; i < 8; i += 2) {
    float sum = tile[i] + tile[i + 1];
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
      const float previous = __shfl_up_sync(kFullWarp, sum, distance, 4);
      if (lane_index() % 4 >= distance) sum += previous;
    }
    sum += earlier[i / 2 % 2];
    earlier[i / 2 % 2] = __shfl_sync(kFullWarp, sum, 3, 4);
    tile[i + 1] = sum - tile[i + 1], tile[i] = tile[i + 1] - tile[i];
  }
}

}  // namespace cukiln::delta
