// Replaces with -1 each id that already occurs further left in its row.
//
// A lane holds one id, a warp as many whole rows as fit, kUnroll times over, and shuffles find the repeats.
// Only changed rows are written, and whole, which L2 takes faster than single ids. The launch and one trip to
// memory bound the speed.
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <int kTopk, int kUnroll, int kThreads>
__global__ void __launch_bounds__(kThreads)
    unique_ids(SlotTable<i64> ids, i64 tokens, int groups, FaultSink faults) {
  constexpr int kRows = kWarpSize / kTopk;
  const int row = lane_index() / kTopk;
  const int slot = lane_index() % kTopk;
  const i64 first = global_thread_index() / kWarpSize * (kUnroll * kRows) + row;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  i64 given[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    given[i] = row < kRows && first + i * kRows < tokens ? at_slot(ids, first + i * kRows, slot) : -1;
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const int id = u64(given[i]) < u32(groups) ? int(given[i]) : -1;
    bool is_dropped = id < 0;
#pragma unroll
    for (int distance = 1; distance < kTopk; ++distance) {
      is_dropped |= __shfl_up_sync(kFullWarp, id, distance) == id && distance <= slot;
    }
    const bool changes = given[i] >= 0 && is_dropped;
    const u32 changed_in_row = __ballot_sync(kFullWarp, changes) >> (lane_index() - slot)
                                                                        << (kWarpSize - kTopk);
    if (changed_in_row != 0) at_slot(ids, first + i * kRows, slot) = changes ? -1 : given[i];
  }
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) checked_id(given[i], groups, faults);
}

/// For rows longer than a warp: a thread takes a whole one.
template <int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    unique_ids_in_long_rows(SlotTable<i64> ids, i64 tokens, int groups, FaultSink faults) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (global_thread_index() >= tokens) return;
  i64* const row = &at_slot(ids, global_thread_index(), 0);
#pragma unroll 1
  for (int slot = 0; slot < kTopk; ++slot) {
    const i64 id = row[slot];
    bool is_dropped = checked_id(id, groups, faults) < 0;
    for (int left = 0; left < slot; ++left) is_dropped |= row[left] == id;
    if (id >= 0 && is_dropped) row[slot] = -1;
  }
}
