// All of a chunk's work that does not need the state. One warp does a whole chunk, in place.
#pragma once

#include "delta/fwd/operands.cuh"
#include "delta/fwd/pairing.cuh"
#include "delta/fwd/precise.cuh"

namespace cukiln::delta {

/// What lies behind a short chunk's tokens is stale or another sequence's, and may be NaN.
template <class C>
CUKILN_DEVICE void clear_rows_from(Stage<C>& stage, int first_row) {
  u32* const words = reinterpret_cast<u32*>(&stage);
  const int lane = fresh_lane_index();
#pragma unroll 1
  for (int row = first_row + lane / 8; row < kChunkTokens; row += 4) {
#pragma unroll
    for (int panel = 0; panel < Stage<C>::kAllPanels; ++panel) {
      store(words + (panel * kPanelBytes + row * 128 + lane % 8 * 16) / 4, Vector<u32, 4>{});
    }
  }
  __syncwarp();
}

/// From a value for token `lane % 16`, those of this lane's two rows in a 16x16 product.
CUKILN_DEVICE Vector<float, 2> of_rows(float own) {
  return {__shfl_sync(kFullWarp, own, lane_index() / 4), __shfl_sync(kFullWarp, own, lane_index() / 4 + 8)};
}

/// A scalar gate's decays, as log2 from the chunk's start through a token.
struct ScalarDecays {
  Vector<float, 2> rows;
  Vector<float, 4> columns;
  float whole;

  /// From the natural logarithm for token `lane % 16`.
  CUKILN_DEVICE explicit ScalarDecays(float log_decay) {
    // This is zero in f32 already, and a lower one would cost its neighbours their precision in the sums.
    constexpr float kFloor = -150;
    float sum = log_decay * kLog2E;
    if (sum < kFloor) sum = kFloor;
#pragma unroll
    for (int distance = 1; distance < kChunkTokens; distance *= 2) {
      const float earlier = __shfl_up_sync(kFullWarp, sum, distance, kChunkTokens);
      if (lane_index() % kChunkTokens >= distance) sum += earlier;
    }
    rows = of_rows(sum);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      columns[i] = __shfl_sync(kFullWarp, sum, lane_index() % 4 * 2 + i / 2 * 8 + i % 2);
    whole = __shfl_sync(kFullWarp, sum, kChunkTokens - 1);
  }

  /// With the decay from each column's token to each row's.
  CUKILN_DEVICE LowerTriangle applied_to(LowerTriangle product) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      product.top[i] *= approximate_exp2(rows[0] - columns[i]);
      product.corner[i] *= approximate_exp2(rows[1] - columns[i]);
      product.bottom[i] *= approximate_exp2(rows[1] - columns[2 + i]);
    }
    return product;
  }
};

/// Keys that are far from alike count as not alike at all, which spares the chain some work.
template <class C>
CUKILN_DEVICE void note_likenesses(Stage<C>& stage, const LowerTriangle& keys,
                                   const Vector<float, 2>& squared) {
  const auto likeness = [](float product, float square) {
    return 2 * fabsf(product) > square ? product * approximate_reciprocal(square) : 0;
  };
  if (const int lane = fresh_lane_index(); lane / 4 == lane % 4 * 2 + 1)
    stage.likenesses[lane % 4] =
        pack_pair<bf16>(likeness(keys.top[0], squared[0]), likeness(keys.bottom[0], squared[1]));
}

/// Writes the scales of the tokens and the two matrices that tie them together. `betas` are those of this
/// lane's two rows.
template <class C>
CUKILN_DEVICE void couple_tokens(Stage<C>& stage, const Problem& problem, const TokenProducts<C>& products,
                                 const Vector<float, 2>& betas, const RowNorms& norms, float log_decay) {
  const auto inverse_norm = [&](float squared) {
    return problem.normalises ? approximate_rsqrt(squared + kNormEpsilon) : 1.0F;
  };
  const float key_scales[] = {inverse_norm(norms.keys[0]), inverse_norm(norms.keys[1])};
  // These go with the operands that 2^G multiplies.
  const float decayed_scales[] = {key_scales[0] * norms.amends[0], key_scales[1] * norms.amends[1]};
  const float query_scales[] = {problem.scale * inverse_norm(norms.queries[0]) * norms.amends[0],
                                problem.scale * inverse_norm(norms.queries[1]) * norms.amends[1]};
  LowerTriangle keys = products.keys.lower_triangle(), queries = products.queries.lower_triangle();
  float so_far[] = {1, 1}, to_end[] = {1, 1};
  if constexpr (C::kScalarGate) {
    const ScalarDecays decays(log_decay);
    keys = decays.applied_to(keys), queries = decays.applied_to(queries);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      so_far[half] = approximate_exp2(decays.rows[half]);
      to_end[half] = approximate_exp2(decays.whole - decays.rows[half]);
    }
    if (lane_index() == 0) stage.whole_decay = approximate_exp2(decays.whole);
  }
  if constexpr (!C::kReverse) note_likenesses(stage, keys, norms.rounded_keys);
  if (const int lane = fresh_lane_index(); lane % 4 == 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = token_place(lane / 4 + 8 * half);
      const float strength = (C::kReverse ? decayed_scales : key_scales)[half] * betas[half];
      stage.key_scales[place] =
          C::kReverse ? key_scales[half] * to_end[half] : decayed_scales[half] * so_far[half];
      stage.update_scales[place] = C::kReverse ? -strength * so_far[half] : strength;
      if constexpr (C::kScalarGate)
        stage.write_scales[place] = C::kReverse ? key_scales[half] : strength * to_end[half];
      if constexpr (C::kHasQueries) stage.query_scales[place] = query_scales[half] * so_far[half];
    }
  }
  __syncwarp();

  queries = queries.scale_rows(query_scales[0], query_scales[1]);
  if constexpr (C::kReverse) {
    const Vector<float, 4> inverse_norms =
        tokens_of_lane(C::kScalarGate ? stage.write_scales : stage.key_scales);
    stage.scores.set(queries.scale_columns(inverse_norms).below_diagonal(0).transposed_operand());
    keys = keys.scale_rows(-decayed_scales[0] * betas[0], -decayed_scales[1] * betas[1])
               .scale_columns(inverse_norms);
  } else {
    const Vector<float, 4> strengths = tokens_of_lane(stage.update_scales);
    if constexpr (C::kScalarGate) queries = queries.scale_columns(strengths);
    if constexpr (C::kHasQueries) stage.scores.set(queries.below_diagonal(0).operand());
    keys = keys.scale_rows(-decayed_scales[0], -decayed_scales[1]).scale_columns(strengths);
  }
  const LowerTriangle corrections = invert_identity_minus(keys).below_diagonal(1);
  const auto set = [&](PreciseTokenMatrix::Block block, const Vector<float, 2>& pair) {
    C::kReverse ? stage.corrections.set_transposed(block, pair) : stage.corrections.set(block, pair);
  };
  set(PreciseTokenMatrix::top, corrections.top);
  set(PreciseTokenMatrix::corner, corrections.corner);
  set(PreciseTokenMatrix::bottom, corrections.bottom);
}

template <class C>
CUKILN_DEVICE void prepare_chunk(Stage<C>& stage, const Problem& problem, const Filtering& filtering,
                                 ChunkGate<C>& gate) {
  if constexpr (C::kFilters) convolve_chunk(stage, problem, filtering);
  const ChunkHeader& header = stage.header;
  const int tokens = header.tokens, head = header.head;
  const bool has_token = lane_index() % kChunkTokens < tokens;
  const int token = header.first_token + smaller(lane_index() % kChunkTokens, tokens - 1);
  const auto given_beta = *row_of<typename C::Beta>(problem.beta, header.batch, token, head);
  typename C::G given_gate{};
  float bias = 0, a_log = 0;
  if constexpr (C::kScalarGate) {
    given_gate = *row_of<typename C::G>(problem.g, header.batch, token, head);
    if (problem.dt_bias != nullptr) bias = problem.dt_bias[head];
    a_log = a_log_of(problem, head);
  } else {
    gate.select_head(problem, head);
  }
  if (tokens < kChunkTokens) clear_rows_from(stage, tokens);
  TokenProducts<C> products;
  if constexpr (C::kScalarGate) {
    products = prepare_plain_operands(stage);
  } else {
    products = prepare_decayed_operands(stage, gate, tokens);
  }
  const RowNorms norms = products.norms();

  const float beta = has_token ? activate_beta(problem, given_beta) : 0;
  const float log_decay =
      C::kScalarGate && has_token
          ? log_decay_of<C::kGate>(float(given_gate) + bias, __expf(a_log), problem.lower_bound)
          : 0;
  const Vector<float, 2> betas = of_rows(beta);
  const auto is_hard = [&](int half) {
    return needs_precision(problem, betas[half], norms.rounded_keys[half], products.holds_some_key(half),
                           norms.queries[half], products.least_decay);
  };
  const bool is_precise = __any_sync(kFullWarp, is_hard(0) | is_hard(1));
  couple_tokens(stage, problem, products, betas, norms, log_decay);
  if (is_precise) prepare_precisely(stage, problem, filtering, beta, log_decay);
}

/// Warps take chunks as they come free, since those that share a scheduler with another are slower.
template <class C>
CUKILN_DEVICE Cursor<C> take_chunk() {
  int chunk = 0;
  if (lane_index() == 0) chunk = atomicInc(&dynamic_shared<Shared<C>>().next_chunk, 2 * C::kOwnStages - 1);
  chunk = __shfl_sync(kFullWarp, chunk, 0);
  const int phase = chunk >= C::kOwnStages;
  return {chunk - phase * C::kOwnStages, phase};
}

template <class C>
CUKILN_DEVICE void prepare_chunks(const Problem& problem, const Filtering& filtering, int warp) {
  ChunkGate<C> gate{dynamic_shared<Shared<C>>().intercepts[warp]};
  while (true) {
    const Cursor<C> cursor = take_chunk<C>();
    StageBarriers& barriers = cursor.barriers();
    // A phase is known only by its lowest bit, so a warp that did not see the stage's last lap must await it.
    barriers.prepared.wait(cursor.phase ^ 1);
    barriers.loaded.wait(cursor.phase);
    const int tokens = cursor.stage().header.tokens;
    if (tokens == kStop) return;
    if (tokens > 0) prepare_chunk(cursor.stage(), problem, filtering, gate);
    // Read before the arrival, since racecheck does not see that the stage is held until it has been sent.
    const int guest_stage = cursor.stage().header.guest_stage;
    if constexpr (kUsesWgmma) fence_async_proxy();
    barriers.prepared.arrive();
    if constexpr (C::kIsPaired) Pairing<C>::send(cursor, guest_stage);
    if (tokens == kEndOfWork) return;
  }
}

}  // namespace cukiln::delta
