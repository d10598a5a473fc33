// Ids that come from device memory: checking them, reporting bad ones, and renumbering them for a rank.
#pragma once

#include <cukiln/device/faults.cuh>
#include "moe/arguments.cuh"

namespace cukiln::moe {

/// As StatusBit in <cukiln/ops/moe.hpp>.
constexpr int kStatusNonFiniteLogit = 4;

template <class T>
CUKILN_DEVICE T& at_slot(const SlotTable<T>& table, i64 token, int k) {
  return table.data[token * table.row_stride + k];
}

template <u32 kTopk, class T, class Index>
CUKILN_DEVICE T& at_flat_slot(const SlotTable<T>& table, Index slot) {
  return at_slot(table, slot / kTopk, slot % kTopk);
}

CUKILN_DEVICE bool is_callers_status(const FaultSink& faults) { return faults.tag == 0; }

/// For what only a caller's status shows, since it is no fault: a NaN, or padding other than -1.
CUKILN_DEVICE void set_status(const FaultSink& faults, int bits) {
  if (is_callers_status(faults) && faults.words != nullptr) atomicOr(static_cast<int*>(faults.words), bits);
}

CUKILN_DEVICE void report_or_set(const FaultSink& faults, FaultCause cause, bool is_padding = false) {
  if (is_callers_status(faults) || is_padding) return set_status(faults, int(cause));
  report(faults, cause);
}

/// The id if it is below `limit`, and otherwise -1.
template <class Id>
CUKILN_DEVICE int checked_id(Id id, int limit, const FaultSink& faults) {
  const bool in_range = id >= 0 && id < limit;
  if (__builtin_expect(!in_range && id != -1, false)) report_or_set(faults, FaultCause::bad_index, id < 0);
  return in_range ? int(id) : -1;
}

/// Runs of `kRankExperts` ids go to the tensor-parallel ranks in turn; each rank numbers its own densely.
template <u32 kRankExperts, u32 kTpRanks, class Id>
CUKILN_DEVICE Id local_id(Id id, int tp_rank) {
  if (id < 0) return -1;
  const auto renumber = [tp_rank](auto value) {
    const auto run = value / kRankExperts;
    return run % kTpRanks == tp_rank ? Id(run / kTpRanks * kRankExperts + value % kRankExperts) : Id(-1);
  };
  return u64(id) >> 32 == 0 ? renumber(u32(id)) : renumber(u64(id));
}

CUKILN_DEVICE u32 lanes_below() { return (1u << lane_index()) - 1; }

/// Removes the lowest set bit from a mask of lanes, and returns its lane.
CUKILN_DEVICE int take_lane(u32& lanes) {
  const int lane = __ffs(lanes) - 1;
  lanes &= lanes - 1;
  return lane;
}

}  // namespace cukiln::moe
