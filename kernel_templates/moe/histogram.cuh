// Counting ids in shared memory.
#pragma once

#include "moe/ids.cuh"

namespace cukiln::moe {

template <int kCount>
CUKILN_DEVICE void clear(int (&counts)[kCount]) {
  for (int i = threadIdx.x; i < kCount; i += blockDim.x) counts[i] = 0;
}

/// Calls `visit(slot, id)` for this thread's share of the slots from `begin` to `end`, where `kTeam`
/// neighbouring threads share them and each keeps `kBatch` loads in flight. A bad id arrives as -1. Warps
/// stay whole, so a slot may lie past `end`, with id -1.
template <int kLimit, int kTopk, int kTeam, int kBatch, class Visit>
CUKILN_DEVICE void for_each_id(const SlotTable<const i64>& ids, u32 begin, u32 end, int* status,
                               Visit visit) {
#pragma unroll 1
  for (u32 first = begin; first < end; first += kTeam * kBatch) {
    const int left = end - first;
    const int member = threadIdx.x % kTeam;
    i64 batch[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      // Past L1, since a kernel may read ids before it has waited for the one ahead.
      batch[i] =
          i * kTeam + member < left ? __ldcg(&at_flat_slot<kTopk>(ids, first + member + i * kTeam)) : -1;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (i * kTeam >= left) break;
      visit(first + member + i * kTeam, checked_id(batch[i], kLimit, status));
    }
  }
}

/// Adds up the table of counts, and calls `visit(id, all, in rows before `row`)`,
/// several times for an id.
template <int kIds, int kThreads, class Visit>
CUKILN_DEVICE void sum_block_counts(const Chunks& chunks, int row, Visit visit) {
  constexpr int kRowsAtOnce = larger(smaller(kThreads / kIds, 32), 1);
  constexpr int kBatch = 12;
#pragma unroll 1
  for (int item = threadIdx.x; item < kRowsAtOnce * kIds; item += kThreads) {
    int all = 0;
    int before = 0;
#pragma unroll 1
    for (int first = item / kIds; first < chunks.count; first += kRowsAtOnce * kBatch) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int other = first + i * kRowsAtOnce;
        const int count = other < chunks.count ? chunks.table[other * kIds + item % kIds] : 0;
        all += count;
        before += other < row ? count : 0;
      }
    }
    visit(item % kIds, all, before);
  }
}

}  // namespace cukiln::moe
