// Where each expert's rows lie in an expert-major buffer, as one block sees it.
#pragma once

#include "moe/histogram.cuh"

namespace cukiln::moe {

/// Lives in shared memory.
template <int kExperts, int kAlignment>
struct Segments {
  static constexpr int kRun = ceil_div(kExperts, kWarpSize);

  /// The slots of each expert: all of them, and those ahead of this block's.
  alignas(16) int count[kRun * kWarpSize];
  alignas(16) int before[kRun * kWarpSize];
  alignas(16) int start[kRun * kWarpSize];

  template <int kThreads>
  CUKILN_DEVICE void reset() {
    clear<kThreads>(count);
    clear<kThreads>(before);
  }

  /// Fills in `start` from `count`. One warp calls it.
  CUKILN_DEVICE void lay_out(const MapArguments& maps) {
    const int first = lane_index() * kRun;
    Vector<int, kRun> rows = load<kRun>(count + first);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      rows[i] = maps.expert_rows < 0 ? padded(rows[i]) : first + i < kExperts ? maps.expert_rows : 0;
    }
    store(start + first, sums_before(rows));
  }

  /// The row of a slot that has `rank` of this block's slots of its expert ahead of it; -1 if there is no
  /// room.
  CUKILN_DEVICE int row_of(const MapArguments& maps, int expert, int rank) const {
    const int place = before[expert] + rank;
    return place < room(maps, expert) ? start[expert] + place : -1;
  }

  CUKILN_DEVICE bool is_padding(int row) const {
    int expert = 0;
#pragma unroll
    for (int step = 1 << 10; step > 0; step /= 2) {
      if (step < kExperts && expert + step < kExperts && start[expert + step] <= row) expert += step;
    }
    return row - start[expert] >= count[expert];
  }

  /// Where the last expert ends.
  CUKILN_DEVICE int end(const MapArguments& maps) const {
    return min(start[kExperts - 1], maps.capacity) + rows_of(maps, kExperts - 1);
  }

  /// The first row that may be padding.
  CUKILN_DEVICE int first_padding(const MapArguments& maps) const {
    return kAlignment == 1 && maps.expert_rows < 0 ? end(maps) : 0;
  }

  /// Writes the experts' tensors, and marks the padding rows below `limit`. The whole grid calls it.
  CUKILN_DEVICE void describe(const MapArguments& maps, int limit) const {
    if (blockIdx.x == gridDim.x - 1) {
      for (int expert = threadIdx.x; expert < kExperts; expert += blockDim.x) {
        const int first = min(start[expert], maps.capacity);
        const int rows = rows_of(maps, expert);
        maps.expert_start[expert] = first;
        maps.expert_end[expert] = first + rows;
        maps.num_tokens_per_expert[expert] = rows;
        if (maps.host_counts != nullptr) maps.host_counts[expert] = rows;
        if (rows < padded(count[expert])) report_or_set(maps.faults, FaultCause::over_capacity);
      }
    }
#pragma unroll 1
    for (i64 row = first_padding(maps) + global_thread_index(); row < limit; row += gridDim.x * blockDim.x) {
      if (is_padding(row))
        maps.pos_to_expert[row] = maps.pos_to_token[row] = maps.pos_to_token_topk[row] = -1;
    }
  }

 private:
  static CUKILN_DEVICE int padded(u32 slots) { return round_up(slots, u32{kAlignment}); }

  CUKILN_DEVICE int room(const MapArguments& maps, int expert) const {
    return maps.expert_rows >= 0 ? maps.expert_rows : max(maps.capacity - start[expert], 0);
  }
  CUKILN_DEVICE int rows_of(const MapArguments& maps, int expert) const {
    return min(padded(count[expert]), room(maps, expert));
  }
};

/// Enters a row in the maps, unless it is -1.
template <int kTopk>
CUKILN_DEVICE void describe_row(const MapArguments& maps, int row, u32 slot, int expert) {
  if (row < 0) return;
  maps.pos_to_expert[row] = expert;
  maps.pos_to_token[row] = slot / kTopk;
  maps.pos_to_token_topk[row] = slot;
}

}  // namespace cukiln::moe
