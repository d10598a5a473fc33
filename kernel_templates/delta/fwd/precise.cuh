// Chunks that 16-bit operands would get wrong go a token at a time in f32, at about a twentieth of the speed.
//
// q, k and v are then as they were given. Scales are listed in the order of the tokens, `update_scales` is
// beta itself, and every token's decays take the place of the writing keys.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/fwd/filter.cuh"

namespace cukiln::delta {

/// As beta |k|^2 nears 2 a step becomes a reflection, under which errors no longer die away. And the products
/// between tokens leave only so many binades for q and k themselves; past them, a square may be NaN or zero.
/// Keys that are not normalised must also keep the inverse within f16.
CUKILN_DEVICE bool needs_precision(const Problem& problem, float beta, float squared_key, bool has_key,
                                   float squared_query, float least_decay) {
  constexpr float kStrongest = 1.875F, kMost = 0x1p32F;
  const float least = least_decay < 0x1p-107F ? 0x1p-14F : 0x1p-28F;
  const float strength = problem.normalises ? beta : beta * squared_key;
  const float key_size = problem.normalises ? squared_key : fmaxf(squared_key, beta) * 0x1p18F;
  const bool is_ordinary = strength >= 0 && strength <= kStrongest && key_size <= kMost &&
                           squared_query <= kMost && (squared_key >= least || !has_key) &&
                           (squared_query >= least || squared_query == 0);
  return !is_ordinary;
}

/// Reads q, k and g again, since the usual preparation has overwritten them. `beta` and a scalar gate's
/// `log_decay` are those of token `lane % 16`.
template <class C>
CUKILN_DEVICE void prepare_precisely(Stage<C>& stage, const Problem& problem, const Filtering& filtering,
                                     float beta, float log_decay) {
  using T = typename C::T;
  constexpr int kOwn = C::kHead / kWarpSize;
  ChunkHeader& header = stage.header;
  const u32 lane = fresh_lane_index(), channel = lane * kOwn;
  __syncwarp();
#pragma unroll 1
  for (int token = 0; token < header.tokens; ++token) {
    const auto read = [&](auto element, const Rows& rows, int head) {
      return load<kOwn>(row_of<decltype(element)>(rows, header.batch, header.first_token + token, head) +
                        channel);
    };
    const int key_head = header.head / problem.value_heads_per_key_head;
    const auto read_filtered = [&](const Rows& rows, Projection projection) {
      if constexpr (C::kFilters) {
        return ChunkFilter<C>::of_token(problem, filtering, header, projection, header.first_token + token);
      } else {
        return read(T{}, rows, key_head);
      }
    };
    const Vector<T, kOwn> given[] = {read_filtered(problem.k, kOfKeys), read_filtered(problem.q, kOfQueries)};
    if constexpr (!C::kScalarGate) {
      auto decays = widen(read(typename C::G{}, problem.g, header.head));
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const float bias =
            problem.dt_bias != nullptr ? problem.dt_bias[header.head * C::kHead + channel + i] : 0;
        decays[i] = decay_of(log_decay_of<C::kGate>(decays[i] + bias, __expf(a_log_of(problem, header.head)),
                                                    problem.lower_bound));
      }
      store(stage.template at<float>(stage.writing[0], token, channel), decays);
    }
    const auto keep = [&](int tile) {
      store(stage.template at<T, 2 * kPanelBytes>(stage.keys_and_queries[0][tile], token, channel),
            given[tile]);
      float squares = 0;
#pragma unroll
      for (const float value : widen(given[tile]).items) squares += value * value;
      squares = reduce_lanes(squares, Sum{});
      return problem.normalises ? __frsqrt_rn(squares + kNormEpsilon) : 1;
    };
    const float key_scale = keep(0), query_scale = C::kHasQueries ? problem.scale * keep(1) : 0;
    if (lane == token) {
      stage.key_scales[token] = key_scale;
      stage.query_scales[token] = query_scale;
      stage.update_scales[token] = beta;
      if constexpr (C::kScalarGate) stage.write_scales[token] = decay_of(log_decay);
    }
  }
  if (lane == 0) header.is_precise = true, header.is_plain = false;
}

/// One token of such a chunk, as a lane of a state warp sees it.
template <class C>
struct PreciseToken {
  using T = typename C::T;
  using Pair = Vector<float, 2>;

  Stage<C>& stage;
  int token;
  int warp;
  u32 lane;
  float scales[2] = {stage.key_scales[token], stage.query_scales[token]};

  /// Of k or of q, normalised.
  CUKILN_DEVICE Pair pair(int tile, int eighth) const {
    const Pair given = widen(
        load<2>(stage.template at<T, 2 * kPanelBytes>(stage.keys_and_queries[0][tile], token, 8 * eighth) +
                lane % 4 * 2));
    return {given[0] * scales[tile], given[1] * scales[tile]};
  }
  CUKILN_DEVICE Pair decays(int eighth) const {
    if constexpr (C::kScalarGate) {
      return {stage.write_scales[token], stage.write_scales[token]};
    } else {
      return load<2>(stage.template at<float>(stage.writing[0] + eighth / 4 * kPanelBytes, token,
                                              eighth % 4 * 8 + lane % 4 * 2));
    }
  }
  CUKILN_DEVICE T& place(int half) const {
    return *stage.template at<T>(stage.values[0], token, 16 * warp + 8 * half + lane / 4);
  }
  CUKILN_DEVICE float value(int half) const { return stage.header.has_values ? float(place(half)) : 0; }
};

/// For a warp's 16 rows of the state, as `StateRows` holds them.
template <class C>
CUKILN_DEVICE void advance_precisely(Vector<float, C::kHead / 2>& state, Stage<C>& stage, int warp) {
  using T = typename C::T;
  const u32 lane = fresh_lane_index();
  ResidualTile* const residuals = stage.header.residuals + C::rank() * C::kStateWarps + warp;
  if constexpr (C::kSaves) residuals->set({}), __syncwarp();
#pragma unroll 1
  for (int token = 0; token < stage.header.tokens; ++token) {
    const PreciseToken<C> now{stage, token, warp, lane};
    float updates[2] = {}, outputs[2] = {};
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = now.pair(0, eighth), decays = now.decays(eighth);
#pragma unroll
      for (int i = 0; i < 4; ++i) updates[i / 2] += (state[4 * eighth + i] *= decays[i % 2]) * keys[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float residual = now.value(half) - reduce_lanes<4>(updates[half], Sum{});
      if (C::kSaves && lane % 4 == 0) residuals->at<T>(8 * half + lane / 4, token) = T(residual);
      updates[half] = stage.update_scales[token] * residual;
    }
    // Also keeps the compiler from holding all the keys in registers.
    __syncwarp();
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = now.pair(0, eighth);
      const Vector<float, 2> queries = C::kSummary ? Vector<float, 2>{} : now.pair(1, eighth);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        outputs[i / 2] += (state[4 * eighth + i] += updates[i / 2] * keys[i % 2]) * queries[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2 && !C::kSummary; ++half) {
      const float output = reduce_lanes<4>(outputs[half], Sum{});
      if (lane % 4 == 0) now.place(half) = T(output);
    }
  }
}

/// The same for the state's gradient.
template <class C>
CUKILN_DEVICE void retreat_precisely(Vector<float, C::kHead / 2>& state, Stage<C>& stage, int warp) {
  const u32 lane = fresh_lane_index();
#pragma unroll 1
  for (int token = stage.header.tokens - 1; token >= 0; --token) {
    const PreciseToken<C> now{stage, token, warp, lane};
    const float incoming[] = {now.value(0), now.value(1)};
    float erased[2] = {};
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = now.pair(0, eighth), queries = now.pair(1, eighth);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        erased[i / 2] += (state[4 * eighth + i] += incoming[i / 2] * queries[i % 2]) * keys[i % 2];
    }
    __syncwarp();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      erased[half] = reduce_lanes<4>(erased[half], Sum{});
      if (!C::kSummary && lane % 4 == 0) now.place(half) = typename C::T(erased[half]);
      erased[half] *= stage.update_scales[token];
    }
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = now.pair(0, eighth), decays = now.decays(eighth);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        state[4 * eighth + i] = (state[4 * eighth + i] - erased[i / 2] * keys[i % 2]) * decays[i % 2];
    }
  }
}

}  // namespace cukiln::delta
