// Picks the kTopk best experts of each token.
//
// A warp takes a token and merges its lanes' sorted runs, 32 results at a time. Wide rows are bound by the
// read of the scores and the sorting, narrow ones by the launch.
#include "moe/select.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <class Score, int kExperts, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    topk_gate(const Score* scores, i64 stride, i64* topk_idx, i64 tokens) {
  using Row = WarpRow<kExperts>;
  constexpr int kBatch = smaller(kTopk, kWarpSize);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const i64 token = global_thread_index() / kWarpSize;
  if (token >= tokens) return;

  const auto values = widen(Row::read(scores + token * stride));
  Vector<u32, Row::kRun> keys;
#pragma unroll
  for (int i = 0; i < Row::kRun; ++i) keys[i] = Row::holds(i) ? order_key(values[i]) : kNoKey;

#pragma unroll 1
  for (int done = 0;; done += kBatch) {
    const Choice choice = select_best<Row, kBatch>(keys, sorted_keys(keys));
    if (done + lane_index() < kTopk) topk_idx[token * kTopk + done + lane_index()] = choice.expert;
    if (kTopk == kBatch || done + kBatch >= kTopk) return;
    const u32 last_key = __shfl_sync(kFullWarp, choice.key, kBatch - 1);
    const int last_place = __shfl_sync(kFullWarp, choice.expert, kBatch - 1) - Row::first_of(lane_index());
#pragma unroll
    for (int i = 0; i < Row::kRun; ++i) {
      if (keys[i] > last_key - (i <= last_place)) keys[i] = kNoKey;
    }
  }
}
