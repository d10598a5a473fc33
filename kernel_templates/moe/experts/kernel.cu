// The expert layer's own steps: from ids to local experts, and grouping a few tokens' rows in one launch.
// Launches and trips to memory bound the speed of both.
#include <cukiln/device/vector.cuh>
#include "moe/experts/arguments.cuh"
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// Ids go through a map of `kMapped` entries, unless that is 0.
template <int kLocalExperts, int kMapped, int kSlotsPerToken>
struct LocalIds {
  static constexpr int kExperts = kLocalExperts;
  static constexpr int kTopk = kSlotsPerToken;

  /// A slot's local expert, or -1.
  static CUKILN_DEVICE int of(const SlotIds& ids, u32 slot, const FaultSink& faults) {
    const i64 id = at_flat_slot<kTopk>(ids.table, slot);
    if constexpr (kMapped == 0) return checked_id(id, kExperts, faults);
    const int entry = checked_id(id, kMapped, faults);
    return entry < 0 ? -1 : checked_id(ids.expert_map[entry], kExperts, faults);
  }
};

/// A thread takes a slot.
template <class Ids, int kThreads>
__global__ void __launch_bounds__(kThreads) localize_ids(SlotIds ids, i64* local_ids) {
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (const i64 slot = global_thread_index(); slot < ids.slots)
    local_ids[slot] = Ids::of(ids, slot, ids.faults);
}

/// A warp counts the slots of lower experts, and those of this one that come before `slot`.
template <class Ids>
CUKILN_DEVICE int rows_before(const SlotIds& ids, int expert, u32 slot) {
  int count = 0;
#pragma unroll 4
  for (u32 other = lane_index(); other < ids.slots; other += kWarpSize) {
    const int theirs = Ids::of(ids, other, FaultSink{});
    count += theirs >= 0 && (theirs < expert || (theirs == expert && other < slot));
  }
  return __reduce_add_sync(kFullWarp, count);
}

/// Gives the rows and positions of `get_fused_mapping` and `expand_to_fused`. A warp takes one piece of one
/// slot's row, or after those one expert's end, and finds its place by looking at every slot.
template <class Ids, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads) dispatch_few(SlotIds ids, DispatchArguments arguments) {
  constexpr int kRun = 8, kStep = kWarpSize * kRun;
  constexpr u32 kPieces = ceil_div(kHidden, kDispatchedWords * kStep);
  const u32 warp = global_thread_index() / kWarpSize;
  const u32 slot = warp / kPieces;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (slot >= ids.slots) {
    const u32 expert = warp - ids.slots * kPieces;
    const int end = rows_before<Ids>(ids, expert, ids.slots);
    if (expert < Ids::kExperts && lane_index() == 0) arguments.expert_end[expert] = end;
    return;
  }
  const int column = warp % kPieces * kDispatchedWords * kStep + lane_index() * kRun;
  const bf16* const from = arguments.x + slot / Ids::kTopk * arguments.x_stride + column;
  Vector<bf16, kRun> words[kDispatchedWords];
#pragma unroll
  for (int i = 0; i < kDispatchedWords; ++i) {
    if (column + i * kStep < kHidden) words[i] = load<kRun>(from + i * kStep);
  }
  const int expert = Ids::of(ids, slot, column == 0 ? ids.faults : FaultSink{});
  const i64 row = rows_before<Ids>(ids, expert, slot);
  if (column == 0) arguments.token_topk_to_pos[slot] = expert < 0 ? -1 : row;
#pragma unroll
  for (int i = 0; i < kDispatchedWords; ++i) {
    if (expert >= 0 && column + i * kStep < kHidden)
      store(arguments.rows + row * kHidden + column + i * kStep, words[i]);
  }
}
