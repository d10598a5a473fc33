// Chunks that 16-bit operands would get wrong go a token at a time in f32, at about a twentieth of the speed.
//
// q, k and v are then as they were given. Scales are listed in the order of the tokens, `update_scales` is
// beta itself, and every token's decays take the place of the writing keys.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

/// As beta |k|^2 nears 2 a step becomes a reflection, under which errors no longer die away. And the products
/// between tokens leave only so many binades for q and k themselves; past them, a square may be NaN or zero.
CUKILN_DEVICE bool needs_precision(const Problem& problem, float beta, float squared_key, bool has_key,
                                   float squared_query, float least_decay) {
  constexpr float kStrongest = 1.875F, kMost = 0x1p32F;
  const float least = least_decay < 0x1p-107F ? 0x1p-14F : 0x1p-28F;
  const float strength = problem.normalises ? beta : beta * squared_key;
  const bool is_ordinary = strength >= 0 && strength <= kStrongest && squared_key <= kMost &&
                           squared_query <= kMost && (squared_key >= least || !has_key) &&
                           (squared_query >= least || squared_query == 0);
  return !is_ordinary;
}

/// Reads q, k and g again, since the usual preparation has overwritten them. `beta` and a scalar gate's
/// `log_decay` are those of token `lane % 16`.
template <class C>
CUKILN_DEVICE void prepare_precisely(Stage<C>& stage, const Problem& problem, float beta, float log_decay) {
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
    const Vector<T, kOwn> given[] = {read(T{}, problem.k, key_head), read(T{}, problem.q, key_head)};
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
    const float key_scale = keep(0), query_scale = C::kSummary ? 0 : problem.scale * keep(1);
    if (lane == token) {
      stage.key_scales[token] = key_scale;
      stage.query_scales[token] = query_scale;
      stage.update_scales[token] = beta;
      if constexpr (C::kScalarGate) stage.write_scales[token] = decay_of(log_decay);
    }
  }
  if (lane == 0) header.is_precise = true, header.is_plain = false;
}

/// For a warp's 16 rows of the state, as `StateRows` holds them.
template <class C>
CUKILN_DEVICE void advance_precisely(Vector<float, C::kHead / 2>& state, Stage<C>& stage, int warp) {
  using T = typename C::T;
  const u32 lane = fresh_lane_index(), first_channel = lane % 4 * 2;
#pragma unroll 1
  for (int token = 0; token < stage.header.tokens; ++token) {
    const auto pair_of = [&](int tile, int eighth, float scale) {
      const auto pair = widen(
          load<2>(stage.template at<T, 2 * kPanelBytes>(stage.keys_and_queries[0][tile], token, 8 * eighth) +
                  first_channel));
      return Vector<float, 2>{pair[0] * scale, pair[1] * scale};
    };
    const auto value_of = [&](int half) -> T& {
      return *stage.template at<T>(stage.values[0], token, 16 * warp + 8 * half + lane / 4);
    };
    const float key_scale = stage.key_scales[token], query_scale = stage.query_scales[token];
    float updates[2] = {}, outputs[2] = {};
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = pair_of(0, eighth, key_scale);
      const Vector<float, 2> decays =
          C::kScalarGate ? Vector<float, 2>{stage.write_scales[token], stage.write_scales[token]}
                         : load<2>(stage.template at<float>(stage.writing[0] + eighth / 4 * kPanelBytes,
                                                            token, eighth % 4 * 8 + first_channel));
#pragma unroll
      for (int i = 0; i < 4; ++i) updates[i / 2] += (state[4 * eighth + i] *= decays[i % 2]) * keys[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float value = stage.header.has_values ? float(value_of(half)) : 0;
      updates[half] = stage.update_scales[token] * (value - reduce_lanes<4>(updates[half], Sum{}));
    }
    // Also keeps the compiler from holding all the keys in registers.
    __syncwarp();
#pragma unroll
    for (int eighth = 0; eighth < C::kHead / 8; ++eighth) {
      const Vector<float, 2> keys = pair_of(0, eighth, key_scale);
      const Vector<float, 2> queries = C::kSummary ? Vector<float, 2>{} : pair_of(1, eighth, query_scale);
#pragma unroll
      for (int i = 0; i < 4; ++i)
        outputs[i / 2] += (state[4 * eighth + i] += updates[i / 2] * keys[i % 2]) * queries[i % 2];
    }
#pragma unroll
    for (int half = 0; half < 2 && !C::kSummary; ++half) {
      const float output = reduce_lanes<4>(outputs[half], Sum{});
      if (first_channel == 0) value_of(half) = T(output);
    }
  }
}

}  // namespace cukiln::delta
