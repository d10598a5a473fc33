// Gives every valid slot a row in a buffer grouped by expert: a stable counting sort.
//
// A block owns a chunk of the slots and a warp a run of that chunk, so rows follow the flat index whatever
// the grid. The kernel ahead counts each chunk into a table; meanwhile this one counts its warps' runs.
// Without a table every block counts all slots, and the others only help the first with the padding. Launches
// and trips to memory bound the speed.
#include "moe/segments.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// `ids_are_ready` says that the kernel ahead does not write `ids`, and has waited for whatever did.
template <int kExperts, int kTopk, int kAlignment, int kThreads>
__global__ void __launch_bounds__(kThreads)
    place_slots(SlotTable<const i64> ids, Chunks chunks, MapArguments maps, bool ids_are_ready,
                bool mark_tail) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ Segments<kExperts, kAlignment> segments;
  __shared__ int cursors[kWarps * kExperts];
  int* const cursor = cursors + warp_index() * kExperts;
  segments.reset();
  clear(cursors);
  __syncthreads();
  if (!ids_are_ready) wait_for_earlier_kernels();
  let_next_kernel_start();

  const bool has_table = chunks.table != nullptr;
  const i64 block_begin = has_table ? blockIdx.x * chunks.chunk_slots : 0;
  const i64 run = round_up(ceil_div(chunks.chunk_slots, kWarps), kWarpSize);
  const i64 begin = min(block_begin + warp_index() * run, chunks.slots);
  const i64 end = min(min(begin + run, block_begin + chunks.chunk_slots), chunks.slots);
  for_each_id<kExperts, kTopk, kWarpSize, 5>(ids, begin, end, maps.status, [&](u32, int id) {
    if (id >= 0) atomicAdd(&cursor[id], 1);
  });
  __syncthreads();
  for (int expert = threadIdx.x; expert < kExperts; expert += kThreads) {
    int ahead = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const int count = cursors[warp * kExperts + expert];
      cursors[warp * kExperts + expert] = ahead;
      ahead += count;
    }
    if (!has_table) segments.count[expert] = ahead;
  }

  if (has_table) {
    wait_for_earlier_kernels();
    sum_block_counts<kExperts, kThreads>(chunks, blockIdx.x, [&](int expert, int all, int before) {
      atomicAdd(&segments.count[expert], all);
      atomicAdd(&segments.before[expert], before);
    });
  }
  __syncthreads();
  if (warp_index() == 0) segments.lay_out(maps);
  __syncthreads();

  if (blockIdx.x < chunks.count) {
    for_each_id<kExperts, kTopk, kWarpSize, 5>(ids, begin, end, nullptr, [&](u32 slot, int id) {
      const u32 same = lanes_with_id<kExperts>(id);
      const int rank = id >= 0 ? cursor[id] + __popc(same & lanes_below()) : 0;
      __syncwarp();
      if (id >= 0 && same >> lane_index() == 1) cursor[id] = rank + 1;
      __syncwarp();
      if (slot < end) link_slot<kTopk>(maps, slot, id, id >= 0 ? segments.row_of(maps, id, rank) : -1);
    });
  }
  segments.describe(maps, mark_tail ? maps.capacity : segments.end(maps));
}
