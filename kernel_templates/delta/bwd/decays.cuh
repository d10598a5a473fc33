// The decays of a warp's 16 channels over a chunk.
#pragma once

#include <cukiln/device/pairs.cuh>
#include "delta/bwd/gate.cuh"
#include "delta/bwd/shared.cuh"

namespace cukiln::delta {

/// With G the log2 of the decay from the chunk's start through a token, and H half of that over all of it,
/// the factors 2^(G - H) and 2^(H - G) stay within 2^90 of 1.
struct ChunkDecays {
  /// G - H.
  Tile centred;
  /// For this lane's two channels: H, and what each token's log2 was held above.
  Vector<float, 2> halves, floors;

  /// The floors are those of the forward pass, with more room left for the size of a gradient.
  CUKILN_DEVICE explicit ChunkDecays(const Tile& log_decays) {
    constexpr float kDeepFloor = -28, kBudget = -180, kEqualShare = kBudget / kChunkTokens;
    const u32 ones = pack_pair<f16>(1, 1);
    Blocks logs = narrow_tile<f16>(log_decays);
    const auto raise_and_add = [&](u32 upper, u32 lower) {
#pragma unroll
      for (int block = 0; block < 4; ++block)
        logs[block] = max_f16_pairs(logs[block], block % 2 == 0 ? upper : lower);
      float sums[4] = {};
      mma_16x8x16<f16>(sums, logs, ones, ones);
      return Vector<float, 2>{sums[0], sums[2]};
    };
    const u32 deep = pack_pair<f16>(kDeepFloor, kDeepFloor);
    Vector<float, 2> totals = raise_and_add(deep, deep);
    floors = {totals[0] >= kBudget ? kDeepFloor : kEqualShare,
              totals[1] >= kBudget ? kDeepFloor : kEqualShare};
    totals = raise_and_add(pack_pair<f16>(floors[0], floors[0]), pack_pair<f16>(floors[1], floors[1]));
    halves = {totals[0] / 2, totals[1] / 2};
#pragma unroll
    for (int i = 0; i < 8; ++i) centred[i] = -of_row(halves, i);
    const int below = lane_index() / 4 - lane_index() % 4 * 2;
    const u32 triangle = pack_pair<f16>(below >= 0, below > 0);
    add_product<f16>(centred.items, logs, {triangle, 0, ones, triangle});
  }

  CUKILN_DEVICE Vector<float, 2> roots() const {
    return {approximate_exp2(halves[0]), approximate_exp2(halves[1])};
  }
  CUKILN_DEVICE Vector<float, 2> whole() const {
    return {approximate_exp2(2 * halves[0]), approximate_exp2(2 * halves[1])};
  }
};

/// The gate of a warp's channels.
template <class C>
struct ChannelGates {
  float a, lower_bound;
  Vector<float, 2> biases;
  /// How many tokens there are from this lane's first one on.
  int tokens_left;

  CUKILN_DEVICE ChannelGates(const GateParameters& parameters, float bound, int tokens)
      : a(__expf(parameters.a_log)),
        lower_bound(bound),
        biases(parameters.biases),
        tokens_left(tokens - lane_index() % 4 * 2) {}

  CUKILN_DEVICE bool has_token(int chunk, int i) const {
    return chunk * kChunkTokens + i / 4 * 8 + i % 2 < tokens_left;
  }

  struct Values {
    Tile log_decays, by_gate, by_a_log;
  };
  CUKILN_DEVICE Values of(int chunk) const {
    const Tile given = gradient_shared<C>().gates().channels(chunk);
    Values values;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const GateValue value = evaluate_gate<C::kGate>(given[i] + of_row(biases, i), a, lower_bound);
      values.log_decays[i] = has_token(chunk, i) ? value.log_decay : 0;
      values.by_gate[i] = value.by_gate, values.by_a_log[i] = value.by_a_log;
    }
    return values;
  }
};

}  // namespace cukiln::delta
