// The gradient of the router's logits, from those of its weights and of each sequence's summed, normalised
// scores.
//
// A warp takes a token. Its slots' terms reach the lanes that hold their experts through shared memory, with
// repeated ids added in slot order. The trips to memory bound the speed.
#include <cukiln/device/approximate.cuh>
#include <cukiln/device/reduce.cuh>

#include "moe/select.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// The slope of sqrt(softplus), from its value.
CUKILN_DEVICE float slope_at(float score) {
  // (1 - exp(-t)) / (2 score). Below a quarter the difference would cancel, and its series is good to 1e-7.
  const float t = score * score;
  const float series =
      score *
      fmaf(fmaf(fmaf(fmaf(fmaf(t, -1 / 1440.0f, 1 / 240.0f), t, -1 / 48.0f), t, 1 / 12.0f), t, -0.25f), t,
           0.5f);
  const float closed = fmaf(approximate_exp2(t * -kLog2E), -0.5f, 0.5f) * approximate_reciprocal(score);
  return t < 0.25f ? series : closed;
}

template <int kExperts, int kTopk, bool kHasSums, int kThreads, int kBlocksOnSm>
__global__ void __launch_bounds__(kThreads, kBlocksOnSm)
    topk_gate_backward(const float* __restrict__ scores, SlotTable<const i64> ids,
                       SlotTable<const float> weights, SlotTable<const float> grad_weights, const u8* mask,
                       const float* __restrict__ grad_sums, float* out, i64 tokens, i64 sequence_tokens,
                       float factor, FaultSink faults) {
  using Row = WarpRow<kExperts>;
  using Values = Vector<float, Row::kRun>;
  __shared__ Values terms[kThreads];
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const i64 token = global_thread_index() / kWarpSize;
  const int lane = lane_index();
  if (token >= tokens) return;
  const bool has_slot = lane < kTopk;
  const i64 given = has_slot ? at_slot(ids, token, lane) : -1;
  const float weight = has_slot ? at_slot(weights, token, lane) : 0,
              incoming = has_slot ? at_slot(grad_weights, token, lane) : 0;
  Values row{}, by_sum{};
  bool counts = false;
  if constexpr (kHasSums) {
    row = Row::read(scores + token * kExperts);
    by_sum = Row::read(grad_sums + u32(token) / u32(sequence_tokens) * i64{kExperts});
    counts = mask == nullptr || mask[token] != 0;
  }
  terms[threadIdx.x] = {};
  const int expert = checked_id(given, kExperts, faults);
  const float score = expert < 0 ? 0 : scores[token * kExperts + expert];
  const float shared_part = reduce_lanes(expert < 0 ? 0 : incoming * weight, Sum{});
  const float own = __fdiv_rn(__fmaf_rn(factor, incoming, -shared_part), reduce_lanes(score, Sum{}) + 1e-20f);
  float term = 0;
#pragma unroll
  for (int slot = 0; slot < kTopk; ++slot) {
    const float other = __shfl_sync(kFullWarp, own, slot);
    if (__shfl_sync(kFullWarp, expert, slot) == expert) term += other;
  }
  __syncwarp();
  if (expert >= 0)
    terms[threadIdx.x - lane + expert / Row::kRun][expert % Row::kRun] = kHasSums ? term
                                                                         : score == 0
                                                                             ? 0
                                                                             : term * slope_at(score);
  __syncwarp();

  Values result = terms[threadIdx.x];
  if constexpr (kHasSums) {
    float total = 0, dot = 0;
#pragma unroll
    for (int i = 0; i < Row::kRun; ++i) total += row[i], dot = __fmaf_rn(by_sum[i], row[i], dot);
    const float inverse = approximate_reciprocal(reduce_lanes(total, Sum{})),
                mean = inverse * reduce_lanes(dot, Sum{});
#pragma unroll
    for (int i = 0; i < Row::kRun; ++i)
      result[i] =
          row[i] == 0 ? 0 : (result[i] + (counts ? (by_sum[i] - mean) * inverse : 0)) * slope_at(row[i]);
  }
  Row::write(out + token * kExperts, result);
}
