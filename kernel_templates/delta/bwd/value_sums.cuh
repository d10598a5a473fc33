// The first phase of `delta_gradients`: all that sums over the value channels.
//
// With R the residuals, Z the gradient of v before beta, S the state before the stretch and D the gradient of
// the state after it, these are dO R' and Z R' between tokens, and S' dO', S' Z' and D' R' for a warp's keys.
#pragma once

#include <cukiln/device/streaming.cuh>
#include "delta/bwd/shared.cuh"

namespace cukiln::delta {

using StretchTiles = Vector<Tile, kChunks>;

/// The gradients of a warp's 16 key channels, as rows. They start as what the two states add.
struct KeyGradients {
  /// Of q; of k where it reads the state; of k where it writes it.
  StretchTiles queries, reading, writing;
  /// For this lane's two channels: the sum of S times D.
  Vector<float, 2> through;
};

/// A warp's 16 key channels of both states.
template <class C>
struct StateBands {
  Blocks state[C::kWarps], gradient[C::kWarps];

  static CUKILN_DEVICE const auto& saved(const Gradients& gradients, const Item& item) {
    return static_cast<const StretchRecord<C::kHead, true>*>(gradients.saved)[item.record];
  }
  static CUKILN_DEVICE const auto& reversed(const Gradients& gradients, const Item& item) {
    return static_cast<const StretchRecord<C::kHead, false>*>(gradients.state_gradients)[item.record];
  }

  CUKILN_DEVICE StateBands(const Gradients& gradients, const Item& item) {
#pragma unroll
    for (int step = 0; step < C::kWarps; ++step) {
      state[step] = load_once<4>(saved(gradients, item).state[warp_index()][step][lane_index()].items);
      gradient[step] = load_once<4>(reversed(gradients, item).state[warp_index()][step][lane_index()].items);
    }
  }
};

CUKILN_DEVICE Blocks transposed(const Blocks& blocks) {
  return {transpose_block(blocks[0]), transpose_block(blocks[2]), transpose_block(blocks[1]),
          transpose_block(blocks[3])};
}

template <class C>
CUKILN_DEVICE Blocks residual_operand(int chunk, int step) {
  return load_blocks<true>(shared_address(&gradient_shared<C>().values().residuals[chunk][step]) +
                           16 * lane_index());
}

/// The warps share out the pairs of chunks.
template <class C>
CUKILN_DEVICE void find_pair_gradients() {
  GradientShared<C>& shared = gradient_shared<C>();
  const int row = lane_index() / 4;
#pragma unroll 1
  for (int job = warp_index(); job < 2 * kChunkPairs; job += C::kWarps) {
    const int pair = job / 2, later = (pair >= 1) + (pair >= 3) + (pair >= 6),
              earlier = pair - pair_index(later, 0);
    const bool of_keys = job % 2 != 0;
    auto& rows = of_keys ? shared.values().unscaled : shared.values().incoming;
    Tile sums[2] = {};
#pragma unroll
    for (int step = 0; step < C::kWarps; ++step) {
      add_product<typename C::T>(sums[step % 2].items,
                                 load_blocks(rows.template address<Order::tokens_first>(later, step)),
                                 residual_operand<C>(earlier, step));
    }
    Tile tile;
#pragma unroll
    for (int i = 0; i < 8; ++i) tile[i] = sums[0][i] + sums[1][i];
    const int token = later * kChunkTokens + row;
    const Vector<float, 2> betas{shared.betas[token], shared.betas[token + 8]};
    if (later == earlier) {
      // A token's own score has no decay. Kept apart, it adds nothing that the gate's gradient must cancel.
      const Vector<float, 2> own = diagonal_of(tile.items, tile.items + 4);
      if (const int half = lane_index() % 4; half < 2) {
        const float sum = half == 0 ? own[0] : own[1];
        (of_keys ? shared.beta_gradients : shared.own_scores)[token + 8 * half] =
            of_keys ? sum : sum * (half == 0 ? betas[0] : betas[1]);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (row + i / 2 % 2 * 8 <= lane_index() % 4 * 2 + i % 2 + i / 4 * 8) tile[i] = 0;
      }
    }
    tile = scale_columns(tile, shared.betas.columns(earlier));
    if (of_keys) tile = scale_rows(tile, {-betas[0], -betas[1]});
    (of_keys ? shared.overlaps : shared.scores)[pair].set(narrow_tile(tile));
  }
}

template <class C>
CUKILN_DEVICE KeyGradients gradients_from_states(const StateBands<C>& bands) {
  using T = typename C::T;
  GradientShared<C>& shared = gradient_shared<C>();
  KeyGradients sums{};
  Tile crossed{};
#pragma unroll
  for (int step = 0; step < C::kWarps; ++step) {
    const Blocks state = transposed(bands.state[step]), gradient = transposed(bands.gradient[step]);
    add_product<T>(crossed.items, state, reordered(gradient));
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const auto operand = [&](auto& rows) {
        return load_blocks(rows.template address<Order::channels_first>(chunk, step));
      };
      add_product<T>(sums.queries[chunk].items, state, operand(shared.values().incoming));
      add_product<T>(sums.reading[chunk].items, state, operand(shared.values().unscaled));
      add_product<T>(sums.writing[chunk].items, gradient, residual_operand<C>(chunk, step));
    }
  }
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    const Vector<float, 4> betas = shared.betas.columns(chunk);
    sums.reading[chunk] = scale_columns(sums.reading[chunk], {-betas[0], -betas[1], -betas[2], -betas[3]});
    sums.writing[chunk] = scale_columns(sums.writing[chunk], betas);
  }
  sums.through = diagonal_of(crossed.items, crossed.items + 4);
  return sums;
}

}  // namespace cukiln::delta
