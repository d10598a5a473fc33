// The warps that turn a tile's keys into weights, a chunk each.
//
// A weight is 2^(score - reference). A row's tokens are spread over all scorers, so its largest score is dear
// to find. Its reference is therefore the largest score at the last time that they looked, and they look only
// when a weight would grow too large.
#pragma once

#include "attention/mla_decode/multiplier.cuh"
#include "attention/mla_decode/queries.cuh"

namespace cukiln::attention::mla {

template <class S>
class Scorer {
 public:
  CUKILN_DEVICE Scorer(const Problem& problem, int chunk) : problem_(problem), chunk_(chunk) {}

  CUKILN_DEVICE void run() {
    auto& shared = shared_of<S>();
    for (int turn = 0;; ++turn) {
      shared.announced.wait(turn);
      const Tile& tile = shared.tiles[u32(turn) % S::kStages];
      if (tile.request < 0) {
        shared.summed.wait(turn - 1);
        if (leads()) shared.errand = {.is_past_end = true};
        shared.weighed.arrive();
        return;
      }
      if (tile.begins_piece) begin_piece(tile.request);
      shared.loaded.wait(turn);
      weigh(tile, turn);
      fence_async_proxy();
      shared.weighed.arrive();
    }
  }

 private:
  using Sums = typename S::Sums;
  /// Weights stay below 2 to this, well within f16.
  static constexpr float kMostGrowth = 8;

  static CUKILN_DEVICE bool for_any_scorer(bool condition) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, 1, %2, p; selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(u32{condition}), "n"(S::kScorerThreads)
                 : "memory");
    return any != 0;
  }

  CUKILN_DEVICE bool leads() const { return chunk_ == 0 && lane_index() == 0; }
  /// One lane for each column of a warp.
  static CUKILN_DEVICE bool leads_column() { return lane_index() < 4; }

  CUKILN_DEVICE void begin_piece(int request) {
    scale_ = load_queries<S>(problem_, request, chunk_);
    if constexpr (S::kHasMultipliers) announce_queries<S>();
#pragma unroll
    for (int column = 0; column < S::kColumns; ++column) references_[column] = kNoScore, weights_[column] = 0;
  }

  CUKILN_DEVICE void weigh(const Tile& tile, int turn) {
    auto& shared = shared_of<S>();
    u8* const stage = shared.stages[u32(turn) % S::kStages];
    const bool is_ragged = tile.is_ragged, begins_piece = tile.begins_piece, ends_piece = tile.ends_piece;
    const bool is_partial = tile.slot >= 0;
    Sums scores =
        S::kHasMultipliers ? take_products<S>(turn, chunk_) : multiply_keys<S>(shared_address(stage), chunk_);
#pragma unroll
    for (float& score : scores.items) score *= scale_;
    if (is_ragged) hide_unseen(tile, scores);

    float growth[2] = {};
#pragma unroll
    for (int column = 0; column < S::kColumns; ++column) {
      const float larger = max(scores[S::item_of(column, 0)], scores[S::item_of(column, 1)]);
      growth[column % 2] = max(growth[column % 2], larger - references_[column]);
    }
    const bool has_grown = for_any_scorer(max(growth[0], growth[1]) > kMostGrowth);
    if (has_grown) raise_references(scores, turn);
    if (is_ragged) clear_absent_values(tile, stage);

    Blocks packed[S::kItems / 8];
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) {
      scores[i] = approximate_exp2(scores[i] - references_[S::column_of(i)]);
      weights_[S::column_of(i)] += scores[i];
      if (i % 2 == 1) packed[i / 8][i / 2 % 4] = pack_pair<typename S::Operand>(scores[i - 1], scores[i]);
    }
    shared.summed.wait(turn - 1);
    const u32 weights = shared_address(shared.weights) + chunk_ * S::kChunkWeightBytes + lane_index() * 16;
#pragma unroll
    for (int i = 0; i < S::kItems / 8; ++i) store_blocks<true>(weights + i * 4 * 128, packed[i]);
    if (leads()) shared.errand = Errand{false, has_grown && !begins_piece, ends_piece, is_partial};
    if (ends_piece) end_piece(tile);
  }

  CUKILN_DEVICE void hide_unseen(const Tile& tile, Sums& scores) const {
    // For each of the lane's two tokens, the first row that sees it, counted from the lane's first.
    int first_row[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = half * 8 + lane_index() / 4;
      const int first_draft = chunk_ * kChunkTokens + token - tile.tokens_left + problem_.drafts;
      first_row[half] = token >= tile.present[chunk_] ? S::kBandRows
                        : problem_.causal             ? max(first_draft, 0) * problem_.heads - S::first_row()
                                                      : 0;
      first_row[half] -= S::row_of(0);
    }
#pragma unroll
    for (int i = 0; i < S::kItems; ++i) {
      if (i / 4 * 8 + i % 2 < first_row[S::half_of(i)]) scores[i] = minus_infinity();
    }
  }

  /// A weight of 0 would not hide a NaN.
  CUKILN_DEVICE void clear_absent_values(const Tile& tile, u8* stage) const {
#pragma unroll 1
    for (int token = tile.present[chunk_]; token < kChunkTokens; ++token) {
#pragma unroll
      for (int first = 0; first < kLatent * sizeof(typename S::Cache) / 16; first += kWarpSize) {
        const u32 offset = S::TileLayout::offset(chunk_ * kChunkTokens + token, first + lane_index());
        store(reinterpret_cast<u32*>(stage + offset), Blocks{});
      }
    }
  }

  CUKILN_DEVICE void raise_references(const Sums& scores, int turn) {
    auto& shared = shared_of<S>();
#pragma unroll
    for (int column = 0; column < S::kColumns; ++column) {
      const float largest =
          over_tokens(max(scores[S::item_of(column, 0)], scores[S::item_of(column, 1)]), Max{});
      if (leads_column()) shared.of_warps[chunk_][S::row_of(column)] = largest;
    }
    sync_scorers<S>();
    shared.summed.wait(turn - 1);
#pragma unroll
    for (int column = 0; column < S::kColumns; ++column) {
      float largest = references_[column];
#pragma unroll
      for (const auto& of_warp : shared.of_warps) largest = max(largest, of_warp[S::row_of(column)]);
      const float fade = approximate_exp2(references_[column] - largest);
      references_[column] = largest;
      weights_[column] *= fade;
      if (chunk_ == 0 && leads_column()) shared.fades[S::row_of(column)] = fade;
    }
    sync_scorers<S>();
  }

  /// Writes all of a row's results but its sums, and tells the summers what to do with those.
  CUKILN_DEVICE void end_piece(const Tile& tile) const {
    auto& shared = shared_of<S>();
#pragma unroll
    for (int column = 0; column < S::kColumns; ++column) {
      const float weight = over_tokens(weights_[column], Sum{});
      if (!leads_column()) continue;
      shared.of_warps[chunk_][S::row_of(column)] = weight;
      if (chunk_ == 0) shared.references[S::row_of(column)] = references_[column];
    }
    sync_scorers<S>();
    static_assert(S::kBandRows <= S::kScorerThreads);
    const int own = chunk_ * kWarpSize + lane_index(), row = S::first_row() + own;
    if (own >= S::kBandRows) return;
    float weight = 0;
#pragma unroll
    for (const auto& of_warp : shared.of_warps) weight += of_warp[own];
    if (row >= rows_of(problem_)) {
      shared.destinations[own] = nullptr;
    } else if (tile.slot < 0) {
      shared.destinations[own] = row_in<typename S::Query>(problem_, problem_.out, tile.request, row);
      shared.scales[own] = result_scale(problem_, weight);
      write_lse(problem_, tile.request, row, shared.references[own], weight);
    } else {
      float* const partial = partial_row(problem_, tile.slot, row);
      shared.destinations[own] = partial;
      store(partial + kLatent, Quad{shared.references[own], weight});
    }
  }

  const Problem& problem_;
  const int chunk_;
  float scale_ = 0;
  /// The weights are summed over this lane's tokens only.
  float references_[S::kColumns] = {}, weights_[S::kColumns] = {};
};

}  // namespace cukiln::attention::mla
