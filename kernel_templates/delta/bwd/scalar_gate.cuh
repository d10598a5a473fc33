// The second phase of `delta_gradients` under a scalar gate, and that gate's own work.
//
// Decays and norms are in the pair gradients already, so q and k are operands as they were given. The gate's
// gradient is found as in channels.cuh, after the sum over the channels.
#pragma once

#include <cukiln/device/reduce.cuh>
#include "delta/bwd/gate.cuh"
#include "delta/bwd/lane_sums.cuh"
#include "delta/bwd/value_sums.cuh"

namespace cukiln::delta {

/// Its decay is nothing beside 1, and a lower one would cost its neighbours their precision in the sums.
constexpr float kScalarFloor = -32;

/// The sum of the values of the lanes before this one.
CUKILN_DEVICE float sum_of_earlier_lanes(float own) {
  float sum = __shfl_up_sync(kFullWarp, own, 1);
  if (lane_index() == 0) sum = 0;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const float earlier = __shfl_up_sync(kFullWarp, sum, distance);
    if (lane_index() >= distance) sum += earlier;
  }
  return sum;
}

/// By one warp, with two neighbouring tokens in each lane.
template <class C>
CUKILN_DEVICE void note_scalar_gates(const GateValue (&gates)[2]) {
  GradientShared<C>& shared = gradient_shared<C>();
  const float logs[] = {fmaxf(gates[0].log_decay, kScalarFloor), fmaxf(gates[1].log_decay, kScalarFloor)};
  const float first = sum_of_earlier_lanes(logs[0] + logs[1]) + logs[0], sums[] = {first, first + logs[1]};
  const float total = __shfl_sync(kFullWarp, sums[1], kWarpSize - 1);
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const u32 token = 2 * lane_index() + i;
    const float exact = below_floor(gates[i].log_decay, kScalarFloor);
    shared.decays_so_far[token] = sums[i];
    shared.reading_decays[token] = approximate_exp2(sums[i]);
    shared.writing_decays[token] = approximate_exp2(total - sums[i]);
    shared.by_gate[token] = gates[i].by_gate * exact, shared.by_a_log[token] = gates[i].by_a_log * exact;
  }
}

/// Leaves the gradients of q and k, but for their norms' own, in `queries` and `reading`.
template <class C>
CUKILN_DEVICE void finish_under_scalar_gate(KeyGradients& sums, float query_scale) {
  GradientShared<C>& shared = gradient_shared<C>();
  Blocks q[kChunks], k[kChunks];
  float from_state = (sums.through[0] + sums.through[1]) / 4 * shared.reading_decays[kStretchTokens - 1];
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    q[chunk] = shared.keys().q.channels_in_bf16(chunk), k[chunk] = shared.keys().k.channels_in_bf16(chunk);
    Vector<float, 4> of_queries = shared.inverse_norms[0].columns(chunk), of_reading,
                     of_writing = shared.inverse_norms[1].columns(chunk);
    const Vector<float, 4> betas = shared.betas.columns(chunk), so_far = shared.reading_decays.columns(chunk),
                           to_end = shared.writing_decays.columns(chunk);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      of_queries[i] *= query_scale * so_far[i], of_writing[i] *= betas[i];
      of_reading[i] = -of_writing[i] * so_far[i], of_writing[i] *= to_end[i];
    }
    sums.queries[chunk] = scale_columns(sums.queries[chunk], of_queries);
    sums.reading[chunk] = scale_columns(sums.reading[chunk], of_reading);
    sums.writing[chunk] = scale_columns(sums.writing[chunk], of_writing);
    float read[2] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      read[0] += widen_tile<bf16>(q[chunk])[i] * sums.queries[chunk][i];
      read[1] += widen_tile<bf16>(k[chunk])[i] * sums.reading[chunk][i];
    }
    from_state += read[0] + read[1];
    // Otherwise the compiler keeps their widened forms, in twice the registers.
    pin(q[chunk]), pin(k[chunk]);
  }
  from_state = reduce_lanes(from_state, Sum{});
  if (lane_index() == 0) shared.from_state[warp_index()] = from_state;

  TokenValues balances;
#pragma unroll
  for (int chunk = 0; chunk < kChunks; ++chunk) {
    Tile &dq = sums.queries[chunk], &dk = sums.reading[chunk], &written = sums.writing[chunk], balance;
#pragma unroll
    for (int other = 0; other < kChunks; ++other) {
      if (other <= chunk) {
        add_product(dq.items, k[other], shared.scores[pair_index(chunk, other)].over_earlier());
        add_product(dk.items, k[other], shared.overlaps[pair_index(chunk, other)].over_earlier());
      }
      if (other >= chunk) {
        add_product(written.items, q[other], shared.scores[pair_index(other, chunk)].over_later());
        add_product(written.items, k[other], shared.overlaps[pair_index(other, chunk)].over_later());
      }
    }
    const Vector<float, 4> own_scores = shared.own_scores.columns(chunk);
    const Tile query = widen_tile<bf16>(q[chunk]), key = widen_tile<bf16>(k[chunk]);
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      balance[i] = key[i] * (written[i] - dk[i]) - query[i] * dq[i];
      dq[i] += of_column(own_scores, i) * key[i];
      dk[i] += of_column(own_scores, i) * query[i] + written[i];
    }
    add_rows(balances, chunk, balance);
  }
  store_channel_sums(shared.channel_sums[2][warp_index()], balances);
}

/// By the warp that called `note_scalar_gates`, after a barrier. Returns those of its lane's two tokens.
template <class C>
CUKILN_DEVICE Vector<float, 2> scalar_gate_gradients(int tokens, float* parts) {
  GradientShared<C>& shared = gradient_shared<C>();
  const int first = 2 * lane_index();
  const float balances[] = {shared.sum_of_warps(2, first), shared.sum_of_warps(2, first + 1)};
  float running = sum_of_earlier_lanes(balances[0] + balances[1]), a_log_sum = 0;
#pragma unroll
  for (const float part : shared.from_state) running += part;
  Vector<float, 2> gradients;
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    const float by_logarithm = first + i < tokens ? running : 0;
    gradients[i] = by_logarithm * shared.by_gate[first + i];
    a_log_sum += by_logarithm * shared.by_a_log[first + i];
    running += balances[i];
  }
  const Vector<float, 2> totals{reduce_lanes(gradients[0] + gradients[1], Sum{}),
                                reduce_lanes(a_log_sum, Sum{})};
  if (parts != nullptr && lane_index() == 0) store(parts, totals);
  return gradients;
}

}  // namespace cukiln::delta
