// The warps that multiply a tile's keys in the scorers' place, a chunk each, while those weigh the tile
// before.
#pragma once

#include "attention/mla_decode/products.cuh"

namespace cukiln::attention::mla {

/// By all scorers, once they have loaded a piece's queries.
template <class S>
CUKILN_DEVICE void announce_queries() {
  asm volatile("bar.arrive 2, %0;" ::"n"(2 * S::kScorerThreads) : "memory");
}

template <class S>
CUKILN_DEVICE void multiply_tiles(int chunk) {
  auto& shared = shared_of<S>();
  for (int turn = 0;; ++turn) {
    shared.announced.wait(turn);
    const Tile& tile = shared.tiles[u32(turn) % S::kStages];
    if (tile.request < 0) return;
    if (tile.begins_piece) asm volatile("bar.sync 2, %0;" ::"n"(2 * S::kScorerThreads) : "memory");
    shared.loaded.wait(turn);
    const auto sums = multiply_keys<S>(shared_address(shared.stages[u32(turn) % S::kStages]), chunk);
    shared.taken.wait(turn - 1);
#pragma unroll
    for (int i = 0; i < S::kItems; i += 4) {
      store(shared.products[i / 4][chunk * kWarpSize + lane_index()].items,
            Vector<float, 4>{sums[i], sums[i + 1], sums[i + 2], sums[i + 3]});
    }
    shared.multiplied.arrive();
  }
}

/// By a scorer.
template <class S>
CUKILN_DEVICE typename S::Sums take_products(int turn, int chunk) {
  auto& shared = shared_of<S>();
  shared.multiplied.wait(turn);
  Vector<Vector<float, 4>, S::kItems / 4> runs;
#pragma unroll
  for (int i = 0; i < S::kItems / 4; ++i)
    runs[i] = load<4>(shared.products[i][chunk * kWarpSize + lane_index()].items);
  shared.taken.arrive();
  return bit_cast<typename S::Sums>(runs);
}

}  // namespace cukiln::attention::mla
