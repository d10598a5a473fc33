#pragma once

#include <cukiln/device/mbarrier.cuh>

namespace cukiln {

/// Barriers that a sequence of items use in turn, a phase each.
template <int kCount>
struct BarrierRing {
  Mbarrier of[kCount];

  /// By a warp.
  CUKILN_DEVICE void init(int arrivals) {
    if (lane_index() < kCount) of[lane_index()].init(arrivals);
  }
  CUKILN_DEVICE Mbarrier& operator[](int item) { return of[u32(item) % kCount]; }
  CUKILN_DEVICE void wait(int item) { (*this)[item].wait(u32(item) / kCount); }
};

}  // namespace cukiln
