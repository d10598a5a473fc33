// All of a chunk's work that does not need the state. One warp does a whole chunk, in place.
//
// With X the log2 of the decay from a token to the chunk's end, keys write the state as k 2^(X + kBias), and
// keys and queries read it as k 2^-(X + kBias). They stay unnormalised: norms become scales of tokens.
#pragma once

#include "kda/fwd/gate.cuh"
#include "kda/fwd/triangular_inverse.cuh"

namespace cukiln::kda {

/// Sums over the channels, as the left and right halves of 16x16 products.
struct TokenProducts {
  float keys[2][4];
  float queries[2][4];
  float squared_query_norms[4];
};

CUKILN_DEVICE LowerTriangle lower_triangle_of(const float (&halves)[2][4]) {
  return {{halves[0][0], halves[0][1]}, {halves[0][2], halves[0][3]}, {halves[1][2], halves[1][3]}};
}

/// What lies behind a short chunk's tokens is stale or another sequence's, and may be NaN.
template <class C>
CUKILN_DEVICE void clear_rows_from(Stage<C>& stage, int first_row) {
  u32* const words = reinterpret_cast<u32*>(&stage);
#pragma unroll 1
  for (int row = first_row + lane_index() / 8; row < kChunkTokens; row += 4) {
#pragma unroll
    for (int panel = 0; panel < Stage<C>::kAllPanels; ++panel) {
      store(words + (panel * kPanelBytes + row * 128 + lane_index() % 8 * 16) / 4, Vector<u32, 4>{});
    }
  }
  __syncwarp();
}

/// Row i of this f16 matrix adds up the tokens after i. The last row has none to add, so it adds up them all.
template <class C>
CUKILN_DEVICE Blocks suffix_sum_matrix(int tokens) {
  const auto entry = [&](int row, int token) {
    if (token >= tokens) return 0.0F;
    if (row == kChunkTokens - 1) return C::kUnbounded ? 0.5F : 1.0F;
    return token > row ? 1.0F : 0.0F;
  };
  Blocks matrix;
#pragma unroll
  for (int block = 0; block < 4; ++block) {
    const int row = lane_index() / 4 + block % 2 * 8;
    const int token = lane_index() % 4 * 2 + block / 2 * 8;
    matrix[block] = pack_pair<f16>(entry(row, token), entry(row, token + 1));
  }
  return matrix;
}

CUKILN_DEVICE Blocks multiply(const Blocks& a, const Blocks& b) {
  Blocks product;
#pragma unroll
  for (int block = 0; block < 4; ++block) product[block] = multiply_bf16_pairs(a[block], b[block]);
  return product;
}

/// What rounding 16 tokens by 8 channels to the two blocks `rounded` left out.
CUKILN_DEVICE BlockPair remainder_of(Vector<float, 4> exact, const BlockPair& rounded) {
  const Vector<float, 4> kept = widen(bit_cast<Vector<bf16, 4>>(rounded));
#pragma unroll
  for (int i = 0; i < 4; ++i) exact[i] -= kept[i];
  return bit_cast<BlockPair>(narrow<bf16>(exact));
}

/// Scales q and k, writes the chunk's decays, and returns the products between its tokens.
template <class C>
CUKILN_DEVICE TokenProducts scale_by_decay(Stage<C>& stage, const ChunkGate<C>& gate,
                                           const Blocks& suffix_sums) {
  constexpr u32 kOnes = 0x3F803F80;  // a pair of bf16
  constexpr u32 kBiasInExponents = C::kBias << 23 | C::kBias << 7;
  const bool holds_last_token = lane_index() / 4 == 7;
  const float lower_bias = holds_last_token ? 0 : C::kBias;
  const auto address_of = [&](int tile, int step) {
    return step_address<Order::tokens_first, 2 * kPanelBytes>(stage, stage.keys_and_queries[0][tile], step);
  };

  TokenProducts products{};
  // Loaded a step ahead, since the compiler cannot move a load over the stores.
  Blocks next_log_decays = gate.log_decays(stage, 0);
  Blocks next_k = load_blocks(address_of(0, 0));
  Blocks next_q = C::kSummary ? Blocks{} : load_blocks(address_of(1, 0));
  // More would spill. Range checks on a bounded gate, or f32 gates, leave even fewer registers.
  constexpr bool kIsCrowded = (C::kUnbounded && C::kGate != Gate::softplus) || sizeof(typename C::G) == 4;
  constexpr int kStepsAtOnce = kIsCrowded ? 2 : 4;
#pragma unroll kStepsAtOnce
  for (int step = 0; step < C::kSteps; ++step) {
    const Blocks log_decays = next_log_decays;
    const Blocks k = next_k;
    const Blocks q = next_q;
    if (step + 1 < C::kSteps) {
      next_log_decays = gate.log_decays(stage, step + 1);
      next_k = load_blocks(address_of(0, step + 1));
      if constexpr (!C::kSummary) next_q = load_blocks(address_of(1, step + 1));
    }
    BlockPair writing[2], remainders[2];
    Blocks read_factors;
    Vector<float, 4> whole_decays;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float x[] = {C::kBias, C::kBias, lower_bias, lower_bias};
      mma_16x8x16<f16>(x, suffix_sums, log_decays[2 * half], log_decays[2 * half + 1]);
      whole_decays[2 * half] = approximate_exp2(x[2]);
      whole_decays[2 * half + 1] = approximate_exp2(x[3]);
      Vector<float, 4> exact = widen(bit_cast<Vector<bf16, 4>>(BlockPair{k[2 * half], k[2 * half + 1]}));
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        exact[i] *= approximate_exp2(x[i]);
        exact[2 + i] *= holds_last_token ? power_of_two(C::kBias) : whole_decays[2 * half + i];
      }
      writing[half] = bit_cast<BlockPair>(narrow<bf16>(exact));
      remainders[half] = remainder_of(exact, writing[half]);
      const u32 lower_read = pack_pair<bf16>(approximate_exp2(-x[2]), approximate_exp2(-x[3]));
      read_factors[2 * half] = pack_pair<bf16>(approximate_exp2(-x[0]), approximate_exp2(-x[1]));
      read_factors[2 * half + 1] = holds_last_token ? kOnes - kBiasInExponents : lower_read;
    }
    if (holds_last_token) store(&stage.decays[step][lane_index() % 4 * 4], whole_decays);

    __syncwarp();
    const auto read_with = [&](int tile, const Blocks& raw, float(&halves)[2][4]) {
      const Blocks reading = multiply(raw, read_factors);
      store_blocks(address_of(tile, step), reading);
      mma_16x8x16<bf16>(halves[0], reading, writing[0][0], writing[1][0]);
      mma_16x8x16<bf16>(halves[1], reading, writing[0][1], writing[1][1]);
    };
    const auto store_part = [&](Part part, const BlockPair(&halves)[2]) {
      store_blocks(writing_address<Order::channels_first>(stage, part, step),
                   {halves[0][0], halves[1][0], halves[0][1], halves[1][1]});
    };
    store_part(Part::rounded, writing);
    store_part(Part::remainder, remainders);
    read_with(0, k, products.keys);
    if constexpr (!C::kSummary) {
      read_with(1, q, products.queries);
      mma_16x8x16<bf16>(products.squared_query_norms, multiply(q, q), kOnes, kOnes);
    }
  }
  return products;
}

/// Writes the scales of the tokens and the two matrices that tie them together. `betas` are those of this
/// lane's two rows.
template <class C>
CUKILN_DEVICE void couple_tokens(Stage<C>& stage, const Problem& problem, const TokenProducts& products,
                                 const Vector<float, 2>& betas) {
  const int row = lane_index() / 4;
  const auto inverse_norm = [&](float squared) {
    return problem.normalises ? approximate_rsqrt(squared + kNormEpsilon) : 1.0F;
  };
  // The decay cancels on the diagonal, which leaves the squared norm of the keys as they were rounded.
  const auto key_scale = [&](const Vector<float, 2>& block) {
    return inverse_norm(__shfl_sync(kFullWarp, row % 2 == 0 ? block[0] : block[1], 4 * row + row / 2));
  };
  const LowerTriangle keys = lower_triangle_of(products.keys);
  const float key_scales[] = {key_scale(keys.top), key_scale(keys.bottom)};
  const float query_scales[] = {problem.scale * inverse_norm(products.squared_query_norms[0]),
                                problem.scale * inverse_norm(products.squared_query_norms[2])};
  if (lane_index() % 4 == 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int place = token_place(row + 8 * half);
      stage.key_scales[place] = key_scales[half];
      stage.update_scales[place] = key_scales[half] * betas[half];
      if constexpr (!C::kSummary) stage.query_scales[place] = query_scales[half];
    }
  }
  __syncwarp();

  if constexpr (!C::kSummary) {
    stage.scores.set(lower_triangle_of(products.queries)
                         .scale_rows(query_scales[0], query_scales[1])
                         .below_diagonal(0)
                         .operand());
  }
  const LowerTriangle overlaps =
      keys.scale_rows(-key_scales[0], -key_scales[1]).scale_columns(tokens_of_lane(stage.update_scales));
  const LowerTriangle corrections = invert_identity_minus(overlaps).below_diagonal(1);
  stage.corrections.set(PreciseTokenMatrix::top, corrections.top);
  stage.corrections.set(PreciseTokenMatrix::corner, corrections.corner);
  stage.corrections.set(PreciseTokenMatrix::bottom, corrections.bottom);
}

/// Warps take chunks as they come free, since those that share a scheduler with another are slower.
template <class C>
CUKILN_DEVICE Cursor<C> take_chunk() {
  int chunk = 0;
  if (lane_index() == 0) chunk = atomicInc(&dynamic_shared<Shared<C>>().next_chunk, 2 * C::kStages - 1);
  chunk = __shfl_sync(kFullWarp, chunk, 0);
  const int phase = chunk >= C::kStages;
  return {chunk - phase * C::kStages, phase};
}

template <class C>
CUKILN_DEVICE void prepare_chunks(const Problem& problem, int warp) {
  using Beta = typename C::Beta;
  ChunkGate<C> gate{dynamic_shared<Shared<C>>().intercepts[warp]};
  const Blocks full_suffix_sums = suffix_sum_matrix<C>(kChunkTokens);
  while (true) {
    const Cursor<C> cursor = take_chunk<C>();
    Stage<C>& stage = cursor.stage();
    // A phase is known only by its lowest bit, so a warp that did not see the stage's last lap must await it.
    stage.prepared.wait(cursor.phase ^ 1);
    stage.loaded.wait(cursor.phase);
    const int tokens = stage.header.tokens;
    if (tokens > 0) {
      const int row = lane_index() / 4;
      const Beta* first_beta =
          row_of<Beta>(problem.beta, stage.header.batch, stage.header.first_token, stage.header.head);
      const auto beta_of = [&](int token) {
        return first_beta[smaller(token, tokens - 1) * problem.beta.token_stride];
      };
      const Beta betas[] = {beta_of(row), beta_of(row + 8)};
      gate.select_head(problem, stage.header.head);
      Blocks suffix_sums = full_suffix_sums;
      if (tokens < kChunkTokens) {
        clear_rows_from(stage, tokens);
        suffix_sums = suffix_sum_matrix<C>(tokens);
      }
      const TokenProducts products = scale_by_decay(stage, gate, suffix_sums);
      couple_tokens(stage, problem, products,
                    {row < tokens ? activate_beta(problem, betas[0]) : 0,
                     row + 8 < tokens ? activate_beta(problem, betas[1]) : 0});
      if constexpr (kUsesWgmma) fence_async_proxy();
    }
    stage.prepared.arrive();
    if (tokens < 0) return;
  }
}

}  // namespace cukiln::kda
