// Turns a chunk's q and k into the bf16 operands that read and write the state, in place, and takes their
// products with each other. They stay unnormalised: norms become scales of tokens.
//
// With G the log2 of the decay from the chunk's start through a token, and C its last token, keys and queries
// read the state as k 2^G, and keys write it as k 2^(G_C - G). Neither factor exceeds 1, so the state has the
// whole range of f32. Only the products between tokens need k 2^-G. Under a scalar gate the operands have no
// factors. In reverse, the reading and the writing operands change places.
#pragma once

#include "delta/fwd/gate.cuh"
#include "delta/fwd/triangular_inverse.cuh"

namespace cukiln::delta {

CUKILN_DEVICE Blocks multiply(Blocks a, const Blocks& b) {
#pragma unroll
  for (int block = 0; block < 4; ++block) a[block] = multiply_bf16_pairs(a[block], b[block]);
  return a;
}

enum Operand { kKeys, kQueries };

/// A 16x16 product of tokens with tokens, summed over the channels, as its left and right halves.
struct TokenProduct {
  float halves[2][4];

  /// Both are a step in `Order::tokens_first`.
  template <class T = bf16>
  CUKILN_DEVICE void add(const Blocks& rows, const Blocks& columns) {
    mma_16x8x16<T>(halves[0], rows, columns[0], columns[2]);
    mma_16x8x16<T>(halves[1], rows, columns[1], columns[3]);
  }
  CUKILN_DEVICE LowerTriangle lower_triangle() const {
    return {{halves[0][0], halves[0][1]}, {halves[0][2], halves[0][3]}, {halves[1][2], halves[1][3]}};
  }
  CUKILN_DEVICE Vector<float, 2> diagonal() const { return diagonal_of(halves[0], halves[1]); }
};

/// The squared norms of k and of q, by one product, after each lane has added its squares two by two in bf16.
struct SquaredNorms {
  /// Of k and of q, for each of this lane's two rows.
  float sums[4];

  CUKILN_DEVICE void add(const Blocks& k, const Blocks& q) {
    const auto squares = [](const Blocks& x, int half) {
      return multiply_add_bf16_pairs(x[half], x[half], multiply_bf16_pairs(x[half + 2], x[half + 2]));
    };
    const u32 ones = pack_pair<bf16>(1, 1), for_keys = lane_index() / 4 % 2 == 0 ? ones : 0;
    mma_16x8x16<bf16>(sums, {squares(k, 0), squares(k, 1), squares(q, 0), squares(q, 1)}, for_keys,
                      ones ^ for_keys);
  }
  CUKILN_DEVICE Vector<float, 2> of(Operand tile) const { return {sums[tile], sums[2 + tile]}; }
};

/// For this lane's two rows.
struct RowNorms {
  /// Squared.
  Vector<float, 2> rounded_keys, keys, queries;
  /// Where channels decay alike, all of a token's factors 2^G round the same way. This scale undoes the error
  /// that they share, in the query as in the key.
  Vector<float, 2> amends;
};

/// What a chunk's tokens add up to over the channels.
template <class C>
struct TokenProducts {
  /// Each with the keys.
  TokenProduct keys{}, queries{};

  /// The least decay of a channel over the chunk, where the operands have no bias.
  float least_decay = 1;

  /// Of a step as it was given.
  CUKILN_DEVICE void note(const Blocks& k, const Blocks& q) {
    key_bits_[0] |= k[0] | k[2], key_bits_[1] |= k[1] | k[3];
    if constexpr (kRoundsFactors) {
      norms_.add(k, q);
    } else if constexpr (C::kHasQueries) {
      squares_.add<typename C::T>(q, q);
    }
  }

  CUKILN_DEVICE RowNorms norms() const {
    // The decay cancels on the diagonal, which leaves the squared norm of the keys as they were rounded.
    const Vector<float, 2> rounded = keys.diagonal();
    if constexpr (!kRoundsFactors) return {rounded, rounded, squares_.diagonal(), {1, 1}};
    const Vector<float, 2> given = norms_.of(kKeys);
    const auto amends = [&](int half) {
      return rounded[half] > 0 ? given[half] * approximate_reciprocal(rounded[half]) : 1;
    };
    return {rounded, given, norms_.of(kQueries), {amends(0), amends(1)}};
  }
  /// In one of this lane's two rows.
  CUKILN_DEVICE bool holds_some_key(int half) const { return (key_bits_[half] & 0x7FFF7FFF) != 0; }

 private:
  static constexpr bool kRoundsFactors = !C::kScalarGate && kSameType<typename C::T, bf16>;

  SquaredNorms norms_{};
  TokenProduct squares_{};
  u32 key_bits_[2] = {};
};

template <class C>
CUKILN_DEVICE u32 operand_address(const Stage<C>& stage, Operand tile, int step) {
  return step_address<Order::tokens_first, 2 * kPanelBytes>(stage, stage.keys_and_queries[0][tile], step);
}

template <class C>
CUKILN_DEVICE void store_writing_keys(Stage<C>& stage, int step, Tile keys) {
  const Blocks rounded = narrow_tile(keys);
  const Tile kept = widen_tile<bf16>(rounded);
#pragma unroll
  for (int i = 0; i < 8; ++i) keys[i] -= kept[i];
  store_blocks(writing_address<Order::tokens_first>(stage, 0, step), rounded);
  store_blocks(writing_address<Order::tokens_first>(stage, 1, step), narrow_tile(keys));
}

template <class C>
CUKILN_DEVICE TokenProducts<C> prepare_plain_operands(Stage<C>& stage) {
  using T = typename C::T;
  TokenProducts<C> products{};
#pragma unroll 4
  for (int step = 0; step < C::kSteps; ++step) {
    Blocks k = load_blocks(operand_address(stage, kKeys, step));
    Blocks q = !C::kHasQueries ? Blocks{} : load_blocks(operand_address(stage, kQueries, step));
    products.note(k, q);
    if constexpr (C::kReverse) {
      if constexpr (!kSameType<T, bf16>) {
        k = narrow_tile(widen_tile<T>(k)), q = narrow_tile(widen_tile<T>(q));
        store_blocks(operand_address(stage, kKeys, step), k);
      }
      store_blocks(writing_address<Order::tokens_first>(stage, kKeys, step), k);
      store_blocks(writing_address<Order::tokens_first>(stage, kQueries, step), q);
    } else if constexpr (!C::kHasExactKeys) {
      __syncwarp();
      store_writing_keys(stage, step, widen_tile<T>(k));
      k = narrow_tile(widen_tile<T>(k)), q = narrow_tile(widen_tile<T>(q));
      store_blocks(operand_address(stage, kKeys, step), k);
      if constexpr (C::kHasQueries) store_blocks(operand_address(stage, kQueries, step), q);
    }
    products.keys.add(k, k);
    if constexpr (C::kHasQueries) products.queries.add(q, k);
  }
  return products;
}

/// The f16 matrix whose row i adds up the tokens through i.
CUKILN_DEVICE Blocks prefix_summer(int tokens) {
  const int lane = fresh_lane_index();
  Blocks matrix;
#pragma unroll
  for (int block = 0; block < 4; ++block) {
    const int last = smaller(lane / 4 + block % 2 * 8, tokens - 1);
    const int token = lane % 4 * 2 + block / 2 * 8;
    matrix[block] = pack_pair<f16>(token <= last, token + 1 <= last);
  }
  return matrix;
}

/// Each channel's decay over an unbounded chunk. Beside the bias, a slow gate's sum would be rounded the same
/// way in every chunk, so it is added up apart: a row for each channel of a step, and a column for each step.
template <class C>
struct WholeDecays {
  /// Ones for the chunk's tokens.
  BlockPair ones;
  float sums[4] = {};

  CUKILN_DEVICE explicit WholeDecays(int tokens) {
    const int first = lane_index() % 4 * 2;
    ones = {pack_pair<f16>(first < tokens, first + 1 < tokens),
            pack_pair<f16>(first + 8 < tokens, first + 9 < tokens)};
  }
  CUKILN_DEVICE void add(int step, const Blocks& log_decays) {
    const bool is_own = lane_index() / 4 == step;
    mma_16x8x16<f16>(sums, {log_decays[0], log_decays[2], log_decays[1], log_decays[3]}, is_own ? ones[0] : 0,
                     is_own ? ones[1] : 0);
  }
  CUKILN_DEVICE void store_in(Stage<C>& stage) const {
    const int lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int step = lane % 4 * 2 + i % 2;
      if (step < C::kSteps) stage.decays[step][token_place(lane / 4 + i / 2 * 8)] = approximate_exp2(sums[i]);
    }
  }
};

/// Also writes the chunk's decays.
template <class C>
CUKILN_DEVICE TokenProducts<C> prepare_decayed_operands(Stage<C>& stage, const ChunkGate<C>& gate,
                                                        int tokens) {
  using T = typename C::T;
  constexpr u32 kUnbias = (127 - C::kBias) * 0x00800080;  // a pair of bf16

  TokenProducts<C> products{};
  const Blocks summer = prefix_summer(tokens);
  WholeDecays<C> whole(tokens);
  // Found a step ahead, since the compiler cannot move a load over the stores.
  Blocks next_log_decays = gate.log_decays(stage, 0);
  // More would spill or, with range checks, be slower.
  constexpr int kStepsAtOnce = C::kUnbounded || sizeof(typename C::G) == 4 ? 2 : 4;
#pragma unroll kStepsAtOnce
  for (int step = 0; step < C::kSteps; ++step) {
    const Blocks log_decays = next_log_decays;
    const Blocks k = load_blocks(operand_address(stage, kKeys, step));
    const Blocks q = !C::kHasQueries ? Blocks{} : load_blocks(operand_address(stage, kQueries, step));
    if (step + 1 < C::kSteps) next_log_decays = gate.log_decays(stage, step + 1);
    // 2^(G + kBias) and its inverse.
    Tile so_far, undone;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float x[] = {C::kBias, C::kBias, C::kBias, C::kBias};
      mma_16x8x16<f16>(x, summer, log_decays[2 * half], log_decays[2 * half + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        so_far[4 * half + i] = approximate_exp2(x[i]), undone[4 * half + i] = approximate_exp2(-x[i]);
    }
    if constexpr (C::kUnbounded) whole.add(step, log_decays);
    products.note(k, q);
    const Tile columns = multiply(widen_tile<T>(k), undone);
    // Without a bias, the last row's factors are the decays themselves.
    if (lane_index() / 4 == 7)
      store(&stage.decays[step][lane_index() % 4 * 4],
            Vector<float, 4>{so_far[2], so_far[3], so_far[6], so_far[7]});
    __syncwarp();
    const Vector<float, 4> last = tokens_of_lane(stage.decays[step]);
    const Tile to_end = scale_columns(columns, last);
    if constexpr (C::kReverse) {
      store_blocks(operand_address(stage, kKeys, step), narrow_tile(to_end));
    } else {
      store_writing_keys(stage, step, to_end);
    }
    const auto read_with = [&](Operand tile, const Blocks& raw, TokenProduct& product) {
      const Blocks rows = kSameType<T, bf16> ? multiply(raw, narrow_tile(so_far))
                                             : narrow_tile(multiply(widen_tile<T>(raw), so_far));
      store_blocks(C::kReverse ? writing_address<Order::tokens_first>(stage, tile, step)
                               : operand_address(stage, tile, step),
                   C::kUnbounded ? multiply(rows, {kUnbias, kUnbias, kUnbias, kUnbias}) : rows);
      product.add(rows, narrow_tile(columns));
    };
    read_with(kKeys, k, products.keys);
    if constexpr (C::kHasQueries) read_with(kQueries, q, products.queries);
  }
  __syncwarp();
  if constexpr (C::kUnbounded) {
    whole.store_in(stage);
  } else {
    constexpr int kOwn = C::kHead / kWarpSize;
    for (const float decay : load<kOwn>(stage.decays[0] + lane_index() * kOwn).items)
      products.least_decay = fminf(products.least_decay, decay);
    products.least_decay =
        __uint_as_float(__reduce_min_sync(kFullWarp, __float_as_uint(products.least_decay)));
  }
  return products;
}

}  // namespace cukiln::delta
