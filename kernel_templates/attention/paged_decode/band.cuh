// One warp's running attention of a band of query rows over tiles of the cache.
//
// Both products are transposed, so that the tensor cores' short side of 8 is the query rows: scores are
// (tokens, rows) and results (channels, rows). A lane holds rows 2 * (lane % 4) and the next of each block.
#pragma once

#include <cukiln/device/reduce.cuh>
#include "attention/e4m3_operands.cuh"
#include "attention/paged_decode/walk.cuh"
#include "attention/softmax.cuh"

namespace cukiln::attention {

template <class S>
class Band {
 public:
  CUKILN_DEVICE Band(const DecodeProblem& problem, const Walk<S>& walk) {
    const int band = S::band_of_warp(problem, walk.team);
#pragma unroll
    for (int block = 0; block < S::kRowBlocks; ++block) {
      const float unscale = load_query(problem, QueryRow<S>(band, block * kBlockRows + lane_index() / 4),
                                       walk.index, query_[block]);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        const int row = lane_index() % 4 * 2 + i;
        rows_[block][i] = {
            kNoScore, 0, problem.score_scale * (S::kFp8 ? __shfl_sync(kFullWarp, unscale, row * 4) : 1),
            walk.request.length - S::kDrafts + QueryRow<S>(band, block * kBlockRows + row).draft};
      }
    }
  }

  CUKILN_DEVICE void attend(const DecodeProblem& problem, u32 stage, int first_token, u32 present) {
    float scores[S::kRowBlocks][kSteps][4] = {};
    for_each_operand<false>(stage, [&](int step, int chunk, const Blocks& keys) {
#pragma unroll
      for (int block = 0; block < S::kRowBlocks; ++block) {
        mma_16x8x16<Operand>(scores[block][step], keys, query_[block][chunk][0], query_[block][chunk][1]);
      }
    });

    u32 weights[S::kRowBlocks][kSteps][2];
#pragma unroll
    for (int block = 0; block < S::kRowBlocks; ++block) {
      weigh(problem, block, 0, scores[block], first_token, present);
      weigh(problem, block, 1, scores[block], first_token, present);
#pragma unroll
      for (int i = 0; i < 2 * kSteps; ++i) {
        const float* pair = scores[block][i / 2] + i % 2 * 2;
        weights[block][i / 2][i % 2] = transpose_block(pack_pair<Operand>(pair[0], pair[1]));
      }
    }

    for_each_operand<true>(stage + S::kTileBytes, [&](int step, int chunk, const Blocks& values) {
#pragma unroll
      for (int block = 0; block < S::kRowBlocks; ++block) {
        mma_16x8x16<Operand>(sums_[block][chunk], values, weights[block][step][0], weights[block][step][1]);
      }
    });
  }

  /// Writes one block of rows as partial results.
  CUKILN_DEVICE void write_partials(int block, float* partials) const {
    const int across = lane_index() / 4;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float* const row = partials + (lane_index() % 4 * 2 + i) * S::kPartialFloats;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        row[chunk * 16 + (S::kFp8 ? 2 * across : across)] = sums_[block][chunk][i];
        row[chunk * 16 + (S::kFp8 ? 2 * across + 1 : across + 8)] = sums_[block][chunk][i + 2];
      }
      const float weight = over_tokens(rows_[block][i].weight, Sum{});
      if (across == 0) store(row + S::kHeadSize, Vector<float, 4>{rows_[block][i].largest, weight, 0, 0});
    }
  }

 private:
  using Operand = typename S::Operand;
  using Query = typename S::Query;
  using Pair = Vector<u32, 2>;
  /// Of 16 channels, and of 16 tokens.
  static constexpr int kChunks = S::kHeadSize / 16, kSteps = S::kTileTokens / 16;

  struct Row {
    float largest;
    /// Of this lane's tokens only.
    float weight;
    float scale;
    int position;
  };

  /// Against e4m3 keys a lane takes four adjacent channels, as it does of the keys. The row is then brought
  /// into the range of f16 by a power of two, whose inverse is returned.
  static CUKILN_DEVICE float load_query(const DecodeProblem& problem, const QueryRow<S>& row, int request,
                                        Pair (&query)[kChunks]) {
    const Query* const source =
        row.template in<const Query>(problem.q, request) + lane_index() % 4 * (S::kFp8 ? 4 : 2);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      const u32* const pairs = reinterpret_cast<const u32*>(source + chunk * 16);
      query[chunk] = row.exists ? Pair{__ldg(pairs), __ldg(pairs + (S::kFp8 ? 1 : 4))} : Pair{};
    }
    if constexpr (kSameType<Query, Operand>) return 1;

    float largest = 0;
#pragma unroll
    for (const Pair& pairs : query) {
      for (const float value : widen(bit_cast<Vector<Query, 4>>(pairs)).items)
        largest = max(largest, fabsf(value));
    }
    const auto [scale, inverse] = scale_into_f16(reduce_lanes<4>(largest, Max{}));
#pragma unroll
    for (Pair& pairs : query) {
      const auto wide = widen(bit_cast<Vector<Query, 4>>(pairs));
      pairs = {pack_pair<f16>(wide[0] * scale, wide[1] * scale),
               pack_pair<f16>(wide[2] * scale, wide[3] * scale)};
    }
    return inverse;
  }

  /// Calls `use(step, chunk, operand)` for each 16 tokens by 16 channels of a tile, transposed for values.
  template <bool kValues, class Use>
  static CUKILN_DEVICE void for_each_operand(u32 tile, Use use) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
#pragma unroll
      for (int i = 0; i < S::kTokenBytes / 32; ++i) {
        const Blocks raw = load_blocks<kValues>(
            tile + S::tile_offset(step * 16 + lane_index() % 16, 2 * i + lane_index() / 16));
        if constexpr (S::kFp8) {
#pragma unroll
          for (int half = 0; half < 2; ++half) {
            use(step, 2 * i + half, widen_operand<kValues>(raw[2 * half], raw[2 * half + 1]));
          }
        } else {
          use(step, i, kValues ? Blocks{raw[0], raw[2], raw[1], raw[3]} : raw);
        }
      }
    }
  }

  /// Turns one row's products into weights, and rescales what it has summed so far.
  CUKILN_DEVICE void weigh(const DecodeProblem& problem, int block, int which, float (&scores)[kSteps][4],
                           int first_token, u32 present) {
    Row& row = rows_[block][which];
    float largest = row.largest;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      float& score = scores[i / 2][i % 2 * 2 + which];
      const int token = i * 8 + lane_index() / 4;
      bool seen = present >> token & 1;
      if constexpr (S::kDrafts > 1) {
        const int behind = row.position - (first_token + token);
        seen = seen && behind <= problem.window_left && (behind >= 0 || problem.drafts_see_each_other);
      }
      score *= row.scale;
      if constexpr (S::kSoftCap) score = problem.soft_cap * tanhf(score);
      score = seen ? score : minus_infinity();
      largest = max(largest, score);
    }
    largest = over_tokens(largest, Max{});
    const float fade = approximate_exp2(row.largest - largest);
    row.largest = largest;
    row.weight *= fade;
#pragma unroll
    for (int i = 0; i < 2 * kSteps; ++i) {
      float& score = scores[i / 2][i % 2 * 2 + which];
      score = approximate_exp2(score - largest);
      row.weight += score;
    }
#pragma unroll
    for (auto& sums : sums_[block]) sums[which] *= fade, sums[which + 2] *= fade;
  }

  Pair query_[S::kRowBlocks][kChunks];
  Row rows_[S::kRowBlocks][2];
  float sums_[S::kRowBlocks][kChunks][4] = {};
};

}  // namespace cukiln::attention
