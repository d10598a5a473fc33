// The warps that sum a piece's values by their weights, 64 channels each, and write the sums.
#pragma once

#include "attention/mla_decode/products.cuh"

namespace cukiln::attention::mla {

template <class S>
CUKILN_DEVICE void write_sums(const typename S::Sums (&sums)[kSummerPanels], int summer, bool is_partial) {
  auto& shared = shared_of<S>();
  // A lane writes two adjacent channels. Of e4m3 values it holds those; otherwise it trades with a neighbour.
  const int across = lane_index() / 4;
  const bool is_odd = across % 2 != 0;
  const int channel = summer / 4 * kSummerPanels * kPanelChannels + summer % 4 * 16 +
                      (S::kFp8 ? 2 * across : across + 7 * is_odd);
#pragma unroll
  for (int column = 0; column < S::kColumns; ++column) {
    void* const row = shared.destinations[S::row_of(column)];
    const float scale = shared.scales[S::row_of(column)];
#pragma unroll
    for (int panel = 0; panel < kSummerPanels; ++panel) {
      Vector<float, 2> pair{sums[panel][S::item_of(column, 0)], sums[panel][S::item_of(column, 1)]};
      if constexpr (!S::kFp8) {
        const float traded = __shfl_xor_sync(kFullWarp, is_odd ? pair[0] : pair[1], 4);
        pair = {is_odd ? traded : pair[0], is_odd ? pair[1] : traded};
      }
      const int at = channel + panel * kPanelChannels;
      if (row == nullptr) continue;
      __builtin_assume(__isGlobal(row));
      if (is_partial) {
        store(static_cast<float*>(row) + at, pair);
      } else {
        using Out = typename S::Query;
        store(static_cast<Out*>(row) + at, narrow<Out>(Vector<float, 2>{pair[0] * scale, pair[1] * scale}));
      }
    }
  }
}

template <class S>
CUKILN_DEVICE void sum_tiles(int summer) {
  auto& shared = shared_of<S>();
  for (int turn = 0;;) {
    typename S::Sums sums[kSummerPanels] = {};
    for (bool ends_piece = false; !ends_piece; ++turn) {
      shared.weighed.wait(turn);
      const Errand errand = shared.errand;
      if (errand.is_past_end) return;
      ends_piece = errand.ends_piece;
      if (errand.has_fades) {
#pragma unroll
        for (int i = 0; i < S::kItems; ++i) {
          const float fade = shared.fades[S::row_of(S::column_of(i))];
#pragma unroll
          for (auto& panel : sums) panel[i] *= fade;
        }
      }
      shared.loaded.wait(turn);
      multiply_values<S>(sums, shared_address(shared.stages[u32(turn) % S::kStages]), summer);

      if constexpr (S::kClusterBlocks == 1) {
        shared.released[turn].arrive();
      } else {
        __syncwarp();
        if (lane_index() < S::kClusterBlocks) shared.released[turn].arrive_in_block(lane_index());
      }
      if (ends_piece)
        errand.is_partial ? write_sums<S>(sums, summer, true) : write_sums<S>(sums, summer, false);
      shared.summed.arrive();
    }
  }
}

}  // namespace cukiln::attention::mla
