// Joins partial results: of a block's warps after each piece, and of a request's pieces at the end. The order
// depends only on how many there are.
#pragma once

#include <cukiln/device/grid_exchange.cuh>
#include "attention/paged_decode/band.cuh"

namespace cukiln::attention {

/// Four channels of one of a team's rows: what one thread merges.
template <class S>
struct TeamQuad {
  static constexpr int kRowQuads = S::kHeadSize / 4;

  CUKILN_DEVICE QueryRow<S> query_row(const DecodeProblem& problem, const Walk<S>& walk) const {
    return QueryRow<S>((walk.team << problem.team_log2) + band, row);
  }

  CUKILN_DEVICE Quad* row_in_slot(const DecodeProblem& problem, i64 slot) const {
    return reinterpret_cast<Quad*>(
        problem.partials + (((slot << problem.team_log2) + band) * S::kBandRows + row) * S::kPartialFloats);
  }

  CUKILN_DEVICE void write_result(const DecodeProblem& problem, const Walk<S>& walk, Partial total) const {
    const QueryRow<S> query = query_row(problem, walk);
    if (problem.sinks != nullptr) total.absorb({__ldg(problem.sinks + query.head) * kLog2E, 1});
    const float scale = total.weight == 0 ? 0 : problem.value_scale * approximate_reciprocal(total.weight);
#pragma unroll
    for (float& sum : total.sums.items) sum *= scale;
    store(query.template in<typename S::Out>(problem.out, walk.index) + quad * 4,
          narrow<typename S::Out>(total.sums));
    if (problem.lse != nullptr && quad == 0) {
      problem.lse[query.token(walk.index) * S::kQueryHeads + query.head] =
          total.largest + __log2f(total.weight);
    }
  }

  int band, row, quad;
};

/// Ends a piece. The warps meet in the stage that each has just used. All threads of the block call it.
template <class S>
CUKILN_DEVICE void merge_warps(const DecodeProblem& problem, const Walk<S>& walk, const Band<S>& band,
                               int stage) {
  constexpr int kRowQuads = TeamQuad<S>::kRowQuads;
  constexpr int kRows = smaller(S::kBandRows, kBlockRows);
  static_assert(kBlockRows * S::kPartialFloats * sizeof(float) <= S::kStageBytes);
  const auto partials_of = [&](int warp) {
    return reinterpret_cast<float*>(dynamic_shared<SharedState<S>>().tiles[warp][stage]);
  };
  const int band_warps = S::kWarps >> problem.team_log2;
  const auto meet = [&] { band_warps == 1 ? __syncwarp() : __syncthreads(); };
  i64 slot = 0;
  if (!walk.is_whole_request()) {
    const auto pieces = walk.pieces(problem);
    slot = pieces.slot(pieces.current);
  }
#pragma unroll
  for (int block = 0; block < S::kRowBlocks; ++block) {
    band.write_partials(block, partials_of(warp_index()));
    meet();
#pragma unroll 1
    for (u32 item = (warp_index() >> problem.team_log2) * kWarpSize + lane_index(); item < kRows * kRowQuads;
         item += band_warps * kWarpSize) {
      const int row = item / kRowQuads;
      const TeamQuad<S> at{S::band_in_team(problem), block * kBlockRows + row, int(item % kRowQuads)};
      if (!at.query_row(problem, walk).exists) continue;
      Partial total;
#pragma unroll 1
      for (int warp = at.band; warp < S::kWarps; warp += 1 << problem.team_log2) {
        const float* const source = partials_of(warp) + row * S::kPartialFloats;
        total.absorb({source[S::kHeadSize], source[S::kHeadSize + 1], load<4>(source + at.quad * 4)});
      }
      if (walk.is_whole_request()) {
        at.write_result(problem, walk, total);
      } else {
        Quad* const destination = at.row_in_slot(problem, slot);
        store_live(destination + at.quad, total.sums);
        if (at.quad == 0) store_live(destination + kRowQuads, {total.largest, total.weight, 0, 0});
      }
    }
    meet();
  }
}

/// Writes this piece's share of a split request's results, from the partial results of all its pieces.
template <class S>
CUKILN_DEVICE void merge_pieces(const DecodeProblem& problem, const Walk<S>& walk) {
  constexpr int kRowQuads = TeamQuad<S>::kRowQuads;
  const int items = S::kBandRows * kRowQuads << problem.team_log2;
  constexpr int kLoadsAtOnce = 4;
  const auto pieces = walk.pieces(problem);
  const int share = ceil_div(items, pieces.count);
  const int stop = min((pieces.current + 1) * share, items);
  const int lanes_log2 = min(32 - __clz((pieces.count - 1) / kLoadsAtOnce), 5);
  const int lanes = 1 << lanes_log2, lane = threadIdx.x & (lanes - 1);

#pragma unroll 1
  for (int first = pieces.current * share; first < stop; first += S::kThreads >> lanes_log2) {
    const int item = first + (threadIdx.x >> lanes_log2);
    const TeamQuad<S> at{item / kRowQuads / S::kBandRows, item / kRowQuads % S::kBandRows, item % kRowQuads};
    const bool wanted = item < stop && at.query_row(problem, walk).exists;
    Partial total;

#pragma unroll 1
    for (int piece = lane; wanted && piece < pieces.count; piece += kLoadsAtOnce * lanes) {
      Partial loaded[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) {
        if (piece + i * lanes >= pieces.count) continue;
        const Quad* const source = at.row_in_slot(problem, pieces.slot(piece + i * lanes));
        const Quad extras = load_live(source + kRowQuads);
        loaded[i] = {extras[0], extras[1], load_live(source + at.quad)};
      }
#pragma unroll
      for (const Partial& partial : loaded) total.absorb(partial);
    }

#pragma unroll 1
    for (int distance = 1; distance < lanes; distance *= 2) total.absorb(total.of_lane_across(distance));
    if (wanted && lane == 0) at.write_result(problem, walk, total);
  }
}

}  // namespace cukiln::attention
