// Turns a chunk of g into each token's log2 of the decay, as f16 operands of the tensor cores.
#pragma once

#include <cukiln/device/approximate.cuh>
#include <cukiln/device/pairs.cuh>
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

/// A lane works on channel `lane / 4` of every eight.
template <class C>
struct ChunkGate {
  /// The warp's own, in shared memory: each step's biases times `slope`, with a lane's two side by side.
  float* intercepts;
  int head = -1;
  float slope;
  float factor;

  CUKILN_DEVICE void select_head(const Problem& problem, int new_head) {
    if (C::kGate == Gate::activated || new_head == head) return;
    head = new_head;
    const float a = __expf(a_log_of(problem, head));
    slope = C::kGate == Gate::softplus ? kLog2E : -a * kLog2E;
    factor = C::kGate == Gate::softplus ? -a : 1 / (fminf(problem.lower_bound, -1e-30F) * kLog2E);
    const int channel = lane_index() / 16 * 16 + lane_index() % 2 * 8 + lane_index() % 16 / 2;
#pragma unroll
    for (int first = 0; first < C::kHead; first += kWarpSize) {
      intercepts[first + lane_index()] =
          problem.dt_bias != nullptr ? problem.dt_bias[head * C::kHead + first + channel] * slope : 0;
    }
    __syncwarp();
  }

  /// Blocks of channel by token, in `Order::tokens_first`.
  CUKILN_DEVICE Blocks log_decays(const Stage<C>& stage, int step) const {
    const Vector<float, 8> g = load_step(stage, step);
    const Vector<float, 2> own = load<2>(intercepts + 16 * step + lane_index() / 4 * 2);
    Blocks blocks;
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      const float intercept = own[block / 2];
      blocks[block] =
          pack_pair<f16>(activate(g[2 * block], intercept), activate(g[2 * block + 1], intercept));
    }
    return C::kUnbounded ? within_range(blocks) : blocks;
  }

 private:
  static CUKILN_DEVICE Vector<float, 8> load_step(const Stage<C>& stage, int step) {
    if constexpr (sizeof(typename C::G) == 2) {
      const Blocks g = load_blocks<true>(step_address<Order::tokens_first>(stage, stage.gates(0), step));
      return widen(bit_cast<Vector<typename C::G, 8>>(g));
    } else {
      const u32 lane = fresh_lane_index();
      Vector<float, 8> g;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int token = lane % 4 * 2 + i % 2 + i / 2 % 2 * 8;
        const int channel = step % 2 * 16 + i / 4 * 8 + lane / 4;
        g[i] = *stage.template at<float>(stage.gates(step / 2), token, channel);
      }
      return g;
    }
  }

  CUKILN_DEVICE float activate(float g, float intercept) const {
    if constexpr (C::kGate == Gate::activated) {
      return g * kLog2E;
    } else if constexpr (C::kGate == Gate::lower_bound) {
      return approximate_reciprocal(fmaf(approximate_exp2(fmaf(g, slope, intercept)), factor, factor));
    } else {
      const float x = fmaf(g, slope, intercept);
      return factor * quick_softplus2(x, approximate_exp2(-fabsf(x)));
    }
  }

  /// A chunk's decays must fit the 2 kBias binades that its factors may span. Each is held above a floor that
  /// f32 could not tell from 0, or, in a channel where that is not enough, above an equal share.
  static CUKILN_DEVICE Blocks within_range(Blocks log_decays) {
    constexpr float kBudget = -2.0F * C::kBias;
    constexpr float kDeepFloor = -28;
    constexpr float kEqualShare = kBudget / kChunkTokens;
    const auto raise = [&](int block, float floor) {
      return max_f16_pairs(log_decays[block], pack_pair<f16>(floor, floor));
    };
    const Blocks deep{raise(0, kDeepFloor), raise(2, kDeepFloor), raise(1, kDeepFloor), raise(3, kDeepFloor)};
    float totals[4] = {};
    mma_16x8x16<f16>(totals, deep, pack_pair<f16>(1, 1), pack_pair<f16>(1, 1));
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      log_decays[block] =
          totals[block / 2 * 2] >= kBudget ? deep[block % 2 * 2 + block / 2] : raise(block, kEqualShare);
    }
    return log_decays;
  }
};

}  // namespace cukiln::delta
