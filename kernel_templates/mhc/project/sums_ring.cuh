// How the slices of a tile pass each other their sums, through L2 and with no fence.
//
// A walker's slices share a ring of slots. Every word carries the parity of its lap in its lowest bit, so a
// reader polls the data itself.
#pragma once

#include <cukiln/device/faults.cuh>
#include <cukiln/device/grid_exchange.cuh>
#include "mhc/project/finishers.cuh"

namespace cukiln {

constexpr int kGroupWarps = 4;
constexpr int kWarpRows = kTileTokens / kGroupWarps;

/// A slice's sums of a tile are a quad for each of 128 threads. A warp has four rows, and each run of eight
/// lanes two quads of those, so the first 128 bytes hold all that their read weights need.
CUKILN_DEVICE int row_of_lane() { return lane_index() / 2 % kWarpRows; }
CUKILN_DEVICE int quad_of_lane() { return lane_index() / 8 * 2 + lane_index() % 2; }

/// Quads that a lane has asked for, and which may not have been written yet.
template <int kCount>
struct Polled {
  Quad terms[kCount];

  /// Whether all of the warp's are of the lap with this parity.
  CUKILN_DEVICE bool is_complete(u32 parity) const {
    u32 stale = 0;
#pragma unroll
    for (int i = 0; i < 4 * kCount; ++i) stale |= __float_as_uint(terms[i / 4][i % 4]) ^ parity;
    return !__any_sync(kFullWarp, stale & 1);
  }
};

/// Bounds a wait for other blocks, which never ends if other work overwrites the ring. It counts polls and
/// not time, so a grid that is suspended loses none of it.
struct Patience {
  /// About a second.
  static constexpr u32 kMostPolls = 1 << 21;
  static constexpr u32 kUsualPolls = 256;

  /// In shared memory: once one wait of a block has given up, the others do so soon.
  volatile int& has_given_up;

  CUKILN_DEVICE bool lasts(u32& polls) const {
    if (++polls < kUsualPolls) return true;
    if (polls == kMostPolls) has_given_up = 1;
    return !__any_sync(kFullWarp, has_given_up);
  }
};

/// (walkers, kSlots, slices, 128) quads.
template <int kHidden, int kSlots>
struct SumsRing {
  using Walk = SliceWalk<kHidden>;
  static constexpr int kSlices = Walk::kSlices;
  static constexpr int kSliceQuads = kGroupWarps * kWarpSize;
  static constexpr int kChainLength = ceil_div(kSlices, kChains);
  using Chain = Polled<kChainLength>;

  Quad* data;

  static CUKILN_DEVICE u32 parity(int turn) { return u32(turn) / kSlots % 2; }

  CUKILN_DEVICE Quad* at(int turn, int slice, int index) const {
    return data + ((Walk::walker() * kSlots + u32(turn) % kSlots) * kSlices + slice) * kSliceQuads + index;
  }

  /// The workspace arrives uninitialised. Groups of 128 threads share this, and a grid barrier must follow.
  CUKILN_DEVICE void clear(int group, int groups, const Walk& walk) const {
#pragma unroll 1
    for (int turn = group; turn < kSlots && walk.has_tile(turn); turn += groups) {
      store_live(at(turn, Walk::slice(), threadIdx.x % kSliceQuads), with_low_bits({}, 1));
    }
  }

  /// Waits for one quad of every slice, kBatch at a time, and adds them. The whole warp calls it.
  template <int kBatch>
  CUKILN_DEVICE Quad total(int turn, int index, const Patience& patience) const {
    const Quad* first_slice = at(turn, 0, index);
    Quad chains[kChains] = {};
    add_slices<0, kBatch>(first_slice, parity(turn), chains, patience);
    return add_chains(chains);
  }

  /// Asks for the first two quads of a warp's rows. Each run of eight lanes takes a chain of slices.
  CUKILN_DEVICE void request_leading(Chain& chain, int turn, int warp) const {
    const Quad* first_slice = at(turn, 0, warp * kWarpSize + lane_index() % 8);
#pragma unroll
    for (int i = 0; i < kChainLength; ++i) {
      chain.terms[i] =
          load_live(first_slice + min(i * kChains + lane_index() / 8, kSlices - 1) * kSliceQuads);
    }
  }

  /// In the order of `add_chains`.
  static CUKILN_DEVICE Quad leading_total(const Chain& chain) {
    Quad sum{};
#pragma unroll
    for (int i = 0; i < kChainLength; ++i) {
      if (i * kChains + lane_index() / 8 < kSlices) sum = sum + with_low_bits(chain.terms[i], 0);
    }
#pragma unroll
    for (int i = 0; i < 8; ++i)
      sum[i % 4] = __fadd_rn(sum[i % 4], __shfl_xor_sync(kFullWarp, sum[i % 4], i < 4 ? 8 : 16));
    return sum;
  }

 private:
  template <int kFirst, int kBatch>
  static CUKILN_DEVICE void add_slices(const Quad* first_slice, u32 lap, Quad (&chains)[kChains],
                                       const Patience& patience) {
    constexpr int kCount = smaller(kSlices - kFirst, kFirst == 0 ? kBatch : kBatch - kChains);
    Polled<kCount> batch;
    u32 polls = 0;
    do {
#pragma unroll
      for (int i = 0; i < kCount; ++i) batch.terms[i] = load_live(first_slice + (kFirst + i) * kSliceQuads);
    } while (!batch.is_complete(lap) && patience.lasts(polls));
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      chains[i % kChains] = chains[i % kChains] + with_low_bits(batch.terms[i], 0);
    if constexpr (kFirst + kCount < kSlices)
      add_slices<kFirst + kCount, kBatch>(first_slice, lap, chains, patience);
  }
};

}  // namespace cukiln
