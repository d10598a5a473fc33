// The first phase of `delta_gradients`: all that sums over the value channels, by WGMMA or by mma.sync.
//
// With R the residuals, Z the gradient of v before beta, S the state before the stretch and D the gradient of
// the state after it, these are dO R' and Z R' between tokens, and S' dO', S' Z' and D' R' for a warp's keys.
#pragma once

#include <cukiln/device/streaming.cuh>
#include <cukiln/device/wgmma.cuh>
#include "delta/bwd/shared.cuh"

namespace cukiln::delta {

/// 16 rows by a stretch's tokens.
struct StretchTiles {
  Vector<float, 8 * kChunks> entries;

  CUKILN_DEVICE Tile& operator[](int chunk) { return reinterpret_cast<Tile*>(&entries)[chunk]; }
  CUKILN_DEVICE const Tile& operator[](int chunk) const {
    return reinterpret_cast<const Tile*>(&entries)[chunk];
  }
};

/// The gradients of a warp's 16 key channels, as rows. They start as what the two states add, without beta.
struct KeyGradients {
  /// Of q; of k where it reads the state; of k where it writes it.
  StretchTiles queries, reading, writing;
  /// For this lane's two channels: the sum of S times D.
  Vector<float, 2> through;
};

template <class C>
struct ValueSums {
  using T = typename C::T;
  /// 16 rows by all value channels.
  using Band = Vector<Blocks, C::kWarps>;
  static constexpr bool kUsesWgmma = kHas<Capability::wgmma>;

  /// The warp's 16 key channels of both states. Until `start_key_sums`, each block has values as rows.
  Band state, gradient;

  static CUKILN_DEVICE const auto& saved(const Gradients& gradients, const Item& item) {
    return static_cast<const StretchRecord<C::kHead, true>*>(gradients.saved)[item.record];
  }
  static CUKILN_DEVICE const auto& reversed(const Gradients& gradients, const Item& item) {
    return static_cast<const StretchRecord<C::kHead, false>*>(gradients.state_gradients)[item.record];
  }

  CUKILN_DEVICE void load_states(const Gradients& gradients, const Item& item) {
    const auto load_band = [](Band& band, const StretchRecord<C::kHead, false>& record) {
      const uint4* const own =
          reinterpret_cast<const uint4*>(record.state[warp_index()][0] + fresh_lane_index());
#pragma unroll
      for (int step = 0; step < C::kWarps; ++step)
        band[step] = bit_cast<Blocks>(__ldcs(own + step * kWarpSize));
    };
    load_band(state, saved(gradients, item));
    load_band(gradient, reversed(gradients, item));
  }

  /// A chunk of dO or of Z, by all residuals. Four warps have the four chunks of the same one.
  static CUKILN_DEVICE StretchTiles pair_sums(bool of_keys) {
    auto& values = gradient_shared<C>().values();
    Band rows;
#pragma unroll
    for (int step = 0; step < C::kWarps; ++step)
      rows[step] = load_blocks(
          values.gradients[of_keys].template address<Order::tokens_first>(warp_index() % kChunks, step));
    StretchTiles sums;
    start<true>(sums, rows);
    finish(sums);
    return sums;
  }

  /// The sums are ready after `finish`.
  CUKILN_DEVICE void start_key_sums(KeyGradients& sums) {
    Tile crossed{};
#pragma unroll
    for (int step = 0; step < C::kWarps; ++step) {
      state[step] = transposed(state[step]), gradient[step] = transposed(gradient[step]);
      add_product<T>(crossed.items, state[step], reordered(gradient[step]));
    }
    sums.through = diagonal_of(crossed.items, crossed.items + 4);
    start<false>(sums.queries, state, 0);
    start<false>(sums.reading, state, 1);
    start<true>(sums.writing, gradient);
  }

  template <class... Sums>
  static CUKILN_DEVICE void finish(Sums&... sums) {
    if constexpr (kUsesWgmma) {
      wgmma_wait();
      (pin(sums.entries), ...);
    }
  }

 private:
  static CUKILN_DEVICE Blocks transposed(const Blocks& blocks) {
    return {transpose_block(blocks[0]), transpose_block(blocks[2]), transpose_block(blocks[1]),
            transpose_block(blocks[3])};
  }

  /// sums = rows times the transpose of the residuals, or of dO or Z.
  template <bool kOfResiduals>
  static CUKILN_DEVICE void start(StretchTiles& sums, Band& rows, int which = 0) {
    auto& values = gradient_shared<C>().values();
    if constexpr (kUsesWgmma) {
      const u64 first = kOfResiduals ? blocked_operand(shared_address(values.residuals))
                                     : swizzled_operand(shared_address(&values.gradients[which]));
      const auto operand = [&](int step) {
        return advance_operand(first, kOfResiduals
                                          ? step * sizeof values.residuals[0]
                                          : step / 4 * sizeof values.gradients[0].panels[0] + step % 4 * 32);
      };
      if (kOfResiduals || which == 0) {
#pragma unroll
        for (Blocks& blocks : rows.items) pin(blocks);
      }
      wgmma_fence();
      wgmma_16_bit<T, false, kOfResiduals>(sums.entries, rows[0], operand(0));
#pragma unroll
      for (int step = 1; step < C::kWarps; ++step)
        wgmma_16_bit<T, true, kOfResiduals>(sums.entries, rows[step], operand(step));
      wgmma_commit();
    } else {
      sums = {};
#pragma unroll
      for (int step = 0; step < C::kWarps; ++step) {
#pragma unroll
        for (int chunk = 0; chunk < kChunks; ++chunk) {
          add_product<T>(
              sums[chunk].items, rows[step],
              kOfResiduals
                  ? load_blocks<true>(shared_address(&values.residuals[step][chunk]) + 16 * lane_index())
                  : load_blocks(
                        values.gradients[which].template address<Order::channels_first>(chunk, step)));
        }
      }
    }
  }
};

/// Turns `pair_sums` into the gradients of the warp's scores or overlaps. Under a scalar gate they take in
/// the decay and both norms.
template <class C>
CUKILN_DEVICE void store_pair_gradients(const StretchTiles& sums, bool of_keys, float query_scale) {
  GradientShared<C>& shared = gradient_shared<C>();
  const int later = warp_index() % kChunks, row = lane_index() / 4;
  const Vector<float, 2> betas = shared.betas.rows(later), log_decays = shared.decays_so_far.rows(later);
  Vector<float, 2> row_scales = of_keys ? Vector<float, 2>{-betas[0], -betas[1]} : Vector<float, 2>{1, 1};
#pragma unroll
  for (int half = 0; half < 2 && C::kScalarGate; ++half)
    row_scales[half] *= shared.inverse_norms[of_keys].rows(later)[half] * (of_keys ? 1 : query_scale);
#pragma unroll
  for (int earlier = 0; earlier < kChunks; ++earlier) {
    if (earlier > later) break;
    Tile tile = scale_rows(scale_columns(sums[earlier], shared.betas.columns(earlier)), row_scales);
    if constexpr (C::kScalarGate) {
      tile = scale_columns(tile, shared.inverse_norms[1].columns(earlier));
      const Vector<float, 4> columns = shared.decays_so_far.columns(earlier);
#pragma unroll
      for (int i = 0; i < 8; ++i) tile[i] *= approximate_exp2(of_row(log_decays, i) - of_column(columns, i));
    }
    if (earlier == later) {
      // A token's own score has no decay. Kept apart, it adds nothing that the gate's gradient must cancel.
      const int below = row - lane_index() % 4 * 2;
      if (below == 0 || below == 1) {
        TokenList& list = of_keys ? shared.beta_gradients : shared.own_scores;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const auto own = [&](const Tile& from) { return below == 0 ? from[6 * half] : from[6 * half + 1]; };
          list[later * kChunkTokens + 8 * half + row] = of_keys ? own(sums[earlier]) : own(tile);
        }
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (below + i / 2 % 2 * 8 <= i % 2 + i / 4 * 8) tile[i] = 0;
      }
    }
    (of_keys ? shared.overlaps : shared.scores)[pair_index(later, earlier)].set(narrow_tile(tile));
  }
}

}  // namespace cukiln::delta
