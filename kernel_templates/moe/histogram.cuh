// Reading ids, and counting them in shared memory.
#pragma once

#include <cukiln/device/vector.cuh>
#include "moe/ids.cuh"

namespace cukiln::moe {

template <int kThreads, int kCount>
CUKILN_DEVICE void clear(int (&counts)[kCount]) {
#pragma unroll
  for (int first = 0; first < kCount; first += kThreads) {
    if (first + threadIdx.x < kCount) counts[first + threadIdx.x] = 0;
  }
}

/// The ids of slots `first`, `first + kStep` and so on. A bad id, or a slot from `end` on, gives -1.
template <int kLimit, int kTopk, int kStep, int kBatch>
CUKILN_DEVICE Vector<int, kBatch> read_ids(const SlotTable<const i64>& table, u32 first, u32 end,
                                           const FaultSink& faults) {
  i64 given[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const i64* const address = &at_flat_slot<kTopk>(table, first + i * kStep);
    // Past L1, since a kernel may read ids before it has waited for the one ahead.
    given[i] = first + i * kStep < end ? __ldcg(address) : -1;
  }
  Vector<int, kBatch> ids;
  bool is_bad = false;
#pragma unroll
  for (int i = 0; i < kBatch; ++i) {
    const bool is_known = u64(given[i]) + 1 <= kLimit;
    ids[i] = is_known ? int(given[i]) : -1;
    is_bad |= !is_known;
  }
  if (is_bad) {
    bool is_padding = true;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) is_padding &= given[i] < kLimit;
    report_or_set(faults, FaultCause::bad_index, is_padding);
  }
  return ids;
}

/// The block calls `visit(slot, id)` for each valid slot from `begin` to `end`.
template <int kLimit, int kTopk, int kThreads, int kBatch, class Visit>
CUKILN_DEVICE void for_each_id(const SlotTable<const i64>& table, u32 begin, u32 end, const FaultSink& faults,
                               Visit visit) {
#pragma unroll 1
  for (u32 first = begin + threadIdx.x; first < end; first += kThreads * kBatch) {
    const auto ids = read_ids<kLimit, kTopk, kThreads, kBatch>(table, first, end, faults);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (ids[i] >= 0) visit(first + i * kThreads, ids[i]);
    }
  }
}

/// Adds up the table of counts in parts, and calls `visit(id, in all rows, in rows before `row`)` for each
/// part.
template <int kIds, int kThreads, class Visit>
CUKILN_DEVICE void sum_block_counts(const Chunks& chunks, int row, Visit visit) {
  constexpr int kRun = kIds >= 32 && kIds % 4 == 0 ? 4 : 1;
  constexpr int kRuns = kIds / kRun;
  constexpr int kRowsAtOnce = larger(smaller(kThreads / kRuns, 32), 1);
  constexpr int kBatch = 5;
  const int rows = chunks.count;
#pragma unroll 1
  for (int item = threadIdx.x; item < kRowsAtOnce * kRuns; item += kThreads) {
    const int id = item % kRuns * kRun;
    Vector<int, kRun> all{};
    Vector<int, kRun> before{};
#pragma unroll 1
    for (int first = item / kRuns; first < rows; first += kRowsAtOnce * kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // The last row is read again in place of those past it, so that no branch separates the loads.
        const int other = first + i * kRowsAtOnce;
        const auto counts = load<kRun>(chunks.table + min(other, rows - 1) * kIds + id);
#pragma unroll
        for (int j = 0; j < kRun; ++j) {
          if (other < rows) all[j] += counts[j];
          if (other < min(row, rows)) before[j] += counts[j];
        }
      }
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j) visit(id + j, all[j], before[j]);
  }
}

/// Gives each element the sum of all before it, over the runs of a warp's lanes in order.
template <int kRun>
CUKILN_DEVICE Vector<int, kRun> sums_before(const Vector<int, kRun>& values) {
  Vector<int, kRun> sums;
  int own = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    sums[i] = own;
    own += values[i];
  }
  int through = own;
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const int lower = __shfl_up_sync(kFullWarp, through, distance);
    if (lane_index() >= distance) through += lower;
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) sums[i] += through - own;
  return sums;
}

}  // namespace cukiln::moe
