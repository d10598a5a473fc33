// Brings a band's queries to shared memory. All scorers call it.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/reduce.cuh>
#include "attention/e4m3_operands.cuh"
#include "attention/mla_decode/shape.cuh"

namespace cukiln::attention::mla {

template <class S>
CUKILN_DEVICE void sync_scorers() {
  asm volatile("bar.sync 1, %0;" ::"n"(S::kScorerThreads) : "memory");
}

/// Makes the queries fit an e4m3 cache, in place: as f16, with their channels in the order of the keys'.
/// Returns what undoes their scaling.
template <class S>
CUKILN_DEVICE float convert_queries(int scorer) {
  using Query = typename S::Query;
  auto& shared = shared_of<S>();
  const auto for_each_16 = [&](auto use) {
#pragma unroll 3
    for (u32 run = scorer * kWarpSize + lane_index(); run < S::kBandRows * S::kChannels / 16;
         run += S::kScorerThreads) {
      const auto piece = [&](int half) {
        return reinterpret_cast<Query*>(
            shared.queries + S::QueryLayout::offset(run % S::kBandRows, run / S::kBandRows * 2 + half));
      };
      use(piece(0), piece(1), widen(load<8>(piece(0))), widen(load<8>(piece(1))));
    }
  };

  PowerOfTwo power{1, 1};
  if constexpr (!kSameType<Query, f16>) {
    float largest = 0;
    for_each_16([&](Query*, Query*, const auto& low, const auto& high) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        // An infinity spoils its own row only.
        const float size = max(fabsf(low[i]), fabsf(high[i]));
        if (size < -minus_infinity()) largest = max(largest, size);
      }
    });
    largest = reduce_lanes(largest, Max{});
    if (lane_index() == 0) shared.of_warps[scorer][0] = largest;
    sync_scorers<S>();
#pragma unroll
    for (const auto& of_warp : shared.of_warps) largest = max(largest, of_warp[0]);
    power = scale_into_f16(largest);
  }
  for_each_16([&](Query* first, Query* second, const auto& low, const auto& high) {
    const auto pair = [&](const auto& from, int i) {
      return pack_pair<f16>(from[i] * power.scale, from[i + 1] * power.scale);
    };
    store(first,
          bit_cast<Vector<Query, 8>>(Blocks{pair(low, 0), pair(low, 4), pair(high, 0), pair(high, 4)}));
    store(second,
          bit_cast<Vector<Query, 8>>(Blocks{pair(low, 2), pair(low, 6), pair(high, 2), pair(high, 6)}));
  });
  return power.inverse;
}

/// Returns what turns a product with a key into a score. Rows past the request's last are zeros.
template <class S>
CUKILN_DEVICE float load_queries(const Problem& problem, int request, int scorer) {
  using Layout = typename S::QueryLayout;
  const u32 queries = shared_address(shared_of<S>().queries);
  const int piece = lane_index() % Layout::kRowPieces;
#pragma unroll 1
  for (int row = (scorer * kWarpSize + lane_index()) / Layout::kRowPieces; row < S::kBandRows;
       row += S::kScorerThreads / Layout::kRowPieces) {
    const bool exists = S::first_row() + row < rows_of(problem);
    const auto* const source =
        row_in<const typename S::Query>(problem, problem.q, request, exists ? S::first_row() + row : 0) +
        piece * 8;
#pragma unroll
    for (int panel = 0; panel < S::kChannels / kPanelChannels; ++panel)
      copy_async_16(queries + Layout::offset(row, panel, piece), source + panel * kPanelChannels, exists);
  }
  commit_async_copies();
  wait_async_copies();
  float scale = problem.score_scale;
  if constexpr (S::kFp8) {
    sync_scorers<S>();
    scale *= convert_queries<S>(scorer);
  }
  fence_async_proxy();
  sync_scorers<S>();
  return scale;
}

}  // namespace cukiln::attention::mla
