// Gives every valid slot a row in a buffer grouped by expert: a stable counting sort.
//
// A block owns a chunk of the slots and sorts it a tile at a time in shared memory, so that the maps are
// written in runs and rows follow the flat index whatever the grid. The kernel ahead counts each chunk into a
// table; meanwhile this one sorts its first tile. Without a table there is one tile, which every block sorts
// for itself. Launches and trips to memory bound the speed.
#include "moe/segments.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// The lanes whose id, from -1 to below `kIds`, equals this lane's. A vote for each bit takes a fixed time,
/// where the match instruction takes longer the more the ids differ.
template <int kIds>
CUKILN_DEVICE u32 lanes_with_id(int id) {
  u32 lanes = kFullWarp;
#pragma unroll
  for (int bit = 0; bit < 12; ++bit) {
    if (kIds >> bit == 0) break;
    const bool is_set = (id + 1) >> bit & 1;
    lanes &= __ballot_sync(kFullWarp, is_set) ^ (is_set ? 0 : kFullWarp);
  }
  return lanes;
}

/// Lives in shared memory.
template <int kExperts, int kThreads>
struct SortedTile {
  static constexpr int kWarps = kThreads / kWarpSize;
  static constexpr int kRun = ceil_div(kExperts, kWarpSize);

  struct alignas(4) Entry {
    u16 expert;
    u16 offset;
  };

  alignas(16) int count[kRun * kWarpSize];
  alignas(16) int start[kRun * kWarpSize];
  u16 cursors[kWarps][kRun * kWarpSize];
  Entry entries[kThreads * kTileSlotsPerThread];

  CUKILN_DEVICE int valid_slots() const { return start[kExperts - 1] + count[kExperts - 1]; }

  /// A lane's ids are those at `offset`, `offset + 32` and so on. Returns how many of the tile's slots of the
  /// same expert precede each. The previous tile's counts are added to `earlier`.
  template <class Ids>
  CUKILN_DEVICE Ids sort(const Ids& ids, int used, int offset, int* earlier) {
    u16* const cursor = cursors[warp_index()];
#pragma unroll
    for (int i = 0; i < kRun; ++i) cursor[i * kWarpSize + lane_index()] = 0;
    Ids ranks{};
#pragma unroll
    for (int i = 0; i < kTileSlotsPerThread; ++i) {
      if (i >= used) break;
      const u32 same = lanes_with_id<kExperts>(ids[i]);
      __syncwarp();
      if (ids[i] >= 0) ranks[i] = cursor[ids[i]] + __popc(same & lanes_below());
      __syncwarp();
      if (ids[i] >= 0 && same >> lane_index() == 1) cursor[ids[i]] = ranks[i] + 1;
    }
    __syncthreads();
#pragma unroll 1
    for (int expert = threadIdx.x; expert < kExperts; expert += kThreads) {
      earlier[expert] += count[expert];
      count[expert] = accumulate_warps(expert);
    }
    __syncthreads();
    if (warp_index() == 0)
      store(start + lane_index() * kRun, sums_before(load<kRun>(count + lane_index() * kRun)));
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTileSlotsPerThread; ++i) {
      if (ids[i] < 0) continue;
      ranks[i] += cursor[ids[i]];
      entries[start[ids[i]] + ranks[i]] = {u16(ids[i]), u16(offset + i * kWarpSize)};
    }
    return ranks;
  }

 private:
  /// Turns each warp's count of an expert into that of the warps before it, and returns the total.
  CUKILN_DEVICE int accumulate_warps(int expert) {
    int counts[kWarps];
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) counts[warp] = cursors[warp][expert];
    int ahead = 0;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      cursors[warp][expert] = ahead;
      ahead += counts[warp];
    }
    return ahead;
  }
};

/// `ids_are_ready` says that the kernel ahead does not write `table`, and has waited for whatever did.
template <int kExperts, int kTopk, int kAlignment, int kThreads>
__global__ void __launch_bounds__(kThreads, 2)
    place_slots(SlotTable<const i64> table, Chunks chunks, MapArguments maps, bool ids_are_ready,
                bool mark_tail) {
  __shared__ Segments<kExperts, kAlignment> segments;
  __shared__ SortedTile<kExperts, kThreads> tile;
  if (!ids_are_ready) wait_for_earlier_kernels();
  let_next_kernel_start();
  segments.template reset<kThreads>();
  clear<kThreads>(tile.count);

  const bool has_table = chunks.table != nullptr;
  const u32 begin = has_table ? min(blockIdx.x, chunks.count) * chunks.chunk_slots : 0;
  const u32 end = max(min(begin + chunks.chunk_slots, chunks.slots), begin);
  const auto lay_out = [&] {
    if (has_table) {
      wait_for_earlier_kernels();
      sum_block_counts<kExperts, kThreads>(chunks, blockIdx.x, [&](int expert, int all, int before) {
        atomicAdd(&segments.count[expert], all);
        atomicAdd(&segments.before[expert], before);
      });
    } else {
      for (int expert = threadIdx.x; expert < kExperts; expert += kThreads)
        segments.count[expert] = tile.count[expert];
    }
    __syncthreads();
    if (warp_index() == 0) segments.lay_out(maps);
  };
  const auto place_tile = [&](u32 first, auto once_sorted) {
    const int used = min(ceil_div(end - first, u32{kThreads}), u32{kTileSlotsPerThread});
    const int offset = warp_index() * used * kWarpSize + lane_index();
    const u32 lane_end = min(end, first + offset + used * kWarpSize);
    const auto ids = read_ids<kExperts, kTopk, kWarpSize, kTileSlotsPerThread>(table, first + offset,
                                                                               lane_end, maps.faults);
    const auto ranks = tile.sort(ids, used, offset, segments.before);
    once_sorted();
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kTileSlotsPerThread; ++i) {
      const u32 slot = first + offset + i * kWarpSize;
      const int row = segments.row_of(maps, max(ids[i], 0), ranks[i]);
      if (slot < lane_end && (has_table || blockIdx.x == 0))
        maps.token_topk_to_pos[slot] = ids[i] >= 0 ? row : -1;
    }
#pragma unroll 1
    for (int place = (has_table ? 0 : blockIdx.x * kThreads) + threadIdx.x; place < tile.valid_slots();
         place += has_table ? kThreads : gridDim.x * kThreads) {
      const auto entry = tile.entries[place];
      const int row = segments.row_of(maps, entry.expert, place - tile.start[entry.expert]);
      describe_row<kTopk>(maps, row, first + entry.offset, entry.expert);
    }
  };

  constexpr int kTileSlots = kThreads * kTileSlotsPerThread;
  place_tile(begin, lay_out);
  segments.describe(maps, mark_tail ? maps.capacity : segments.end(maps));
#pragma unroll 1
  for (u32 first = begin + kTileSlots; first < end; first += kTileSlots) place_tile(first, [] {});
}
