// Picks each token's kKept best groups, by the sum of a group's kSummed largest scores.
//
// kGroupLanes lanes read a group in runs of kRun, and a warp takes as many tokens as fit. Each group then
// counts the groups ahead of it, which is its place in the result. The read of the scores bounds the speed.
#include "moe/select.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <class Score, int kGroups, int kGroupSize, int kSummed, int kKept, int kRun, int kGroupLanes,
          int kTokenLanes, int kThreads>
__global__ void __launch_bounds__(kThreads)
    topk_groups(const Score* scores, i64 token_stride, i64 group_stride, i64* group_idx, i64 tokens) {
  constexpr int kPasses = ceil_div(kGroupSize, kRun * kGroupLanes);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const i64 token = global_thread_index() / kTokenLanes;
  const int group = threadIdx.x % kTokenLanes / kGroupLanes;
  const int member = threadIdx.x % kGroupLanes;
  const bool inside = token < tokens && group < kGroups;

  TopTwo top;
  if (inside) {
    const Score* row = scores + token * token_stride + group * group_stride;
#pragma unroll 8
    for (int pass = 0; pass < kPasses; ++pass) {
      // A lane past the end reads the last run again, so that no branch separates the loads.
      const int column = (pass * kGroupLanes + member) * kRun;
      const auto values = widen(load<kRun>(row + min(column, kGroupSize - kRun)));
#pragma unroll
      for (int i = 0; i < kRun; ++i) top.add(column < kGroupSize ? values[i] : minus_infinity());
    }
  }
  top.merge_lanes<kGroupLanes>();
  const int rank = group_rank<kGroups, kGroupLanes, kTokenLanes>(kSummed == 1 ? top.first : top.sum());
  if (inside && member == 0 && rank < kKept) group_idx[token * kKept + rank] = group;
}
