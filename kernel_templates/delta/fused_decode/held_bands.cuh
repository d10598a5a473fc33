// A warp's bands of the state, which wait in shared memory and come to registers one at a time.
//
// Loaded straight to registers, they would share a scoreboard with the convolution's few loads, and nothing
// could start until the last had arrived. A thread reads only what it copied itself, so no barrier is needed.
#pragma once

#include <cukiln/device/async_copy.cuh>

#include "delta/decode/band.cuh"

namespace cukiln::delta {

/// The block has the bands from `first` on, and its warps take them in turn.
template <class Rows, class State, int kBands, int kThreads>
struct HeldBands {
  static constexpr int kRunBytes = Rows::kRun * sizeof(State);

  /// Each first holds its run as it is stored, and after a token as f32.
  Vector<float, Rows::kRun> runs[kBands][Rows::kRuns][kThreads];

  static CUKILN_DEVICE Rows place_of(int first, int band) {
    return Rows::numbered(first + band * (kThreads / kWarpSize) + warp_index());
  }

  /// Once for each band, in order.
  CUKILN_DEVICE void request(const State* state, int first, int band) {
#pragma unroll
    for (int run = 0; run < Rows::kRuns; ++run) {
      const u32 destination = shared_address(&runs[band][run][threadIdx.x]);
      const State* const source = state + place_of(first, band).offset_of(run);
      if constexpr (kRunBytes == 16) {
        copy_async_16(destination, source);
      } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(destination), "l"(source),
                     "n"(kRunBytes)
                     : "memory");
      }
    }
    commit_async_copies();
  }

  /// In the same order.
  CUKILN_DEVICE Rows take(int first, int band, bool is_as_stored) const {
    wait_async_copies<kBands - 1>();
    // An empty group moves the next band up to that place.
    commit_async_copies();
    Rows rows = place_of(first, band);
#pragma unroll
    for (int run = 0; run < Rows::kRuns; ++run) {
      const float* const held = runs[band][run][threadIdx.x].items;
      rows.runs[run] = !kSameType<State, float> && is_as_stored
                           ? widen(load<Rows::kRun>(reinterpret_cast<const State*>(held)))
                           : load<Rows::kRun>(held);
    }
    return rows;
  }

  CUKILN_DEVICE void put_back(const Rows& rows, int band) {
#pragma unroll
    for (int run = 0; run < Rows::kRuns; ++run) store(runs[band][run][threadIdx.x].items, rows.runs[run]);
  }
};

}  // namespace cukiln::delta
