// How the slices of a tile pass each other their sums, through L2 and with no fence.
//
// A walker's slices share a ring of slots. Every word carries the parity of its lap in its lowest bit, so a
// reader polls the data itself.
#pragma once

#include "device/grid_exchange.cuh"
#include "mhc/finishers.cuh"

namespace cukiln {

/// (walkers, kSlots, slices, kTileTokens, kTokenLanes) quads.
template <int kHidden, int kSlots>
struct SumsRing {
  using Walk = SliceWalk<kHidden>;
  static constexpr int kSlices = Walk::kSlices;
  static constexpr int kSlotQuads = kTileTokens * kTokenLanes;

  Quad* data;

  static CUKILN_DEVICE u32 parity(int turn) { return u32(turn) / kSlots % 2; }

  /// `index` is `row * kTokenLanes + quad`.
  CUKILN_DEVICE Quad* at(int turn, int slice, int index) const {
    return data + ((Walk::walker() * kSlots + u32(turn) % kSlots) * kSlices + slice) * kSlotQuads + index;
  }

  /// The workspace arrives uninitialised. A grid barrier must part this from any reading.
  CUKILN_DEVICE void clear(int tiles, int index) const {
    for (int turn = 0; turn < min(tiles, kSlots); ++turn)
      store_live(at(turn, Walk::slice(), index), with_low_bits({}, 1));
  }

  /// Its lowest bit is set if any word is of another lap.
  static CUKILN_DEVICE u32 staleness(const Quad& sums, int turn) {
    u32 bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) bits |= __float_as_uint(sums[i]) ^ parity(turn);
    return bits;
  }

  /// Waits for one quad of every slice, and adds them. The whole warp calls it.
  CUKILN_DEVICE Quad total(int turn, int index) const {
    constexpr int kBatch = kSlices <= 2 * kChains ? kSlices : kChains;
    Quad chains[kChains] = {};
#pragma unroll
    for (int first = 0; first < kSlices; first += kBatch) {
      Quad terms[kBatch];
      const int count = smaller(kBatch, kSlices - first);
      u32 stale;
      do {
        stale = 0;
#pragma unroll
        for (int i = 0; i < count; ++i) terms[i] = load_live(at(turn, first + i, index));
#pragma unroll
        for (int i = 0; i < count; ++i) stale |= staleness(terms[i], turn);
      } while (__any_sync(kFullWarp, stale & 1));
#pragma unroll
      for (int i = 0; i < count; ++i) chains[i % kChains] = chains[i % kChains] + with_low_bits(terms[i], 0);
    }
    return add_chains(chains);
  }
};

/// A token's sum of squares and first four channels, with a lane for each chain of slices.
template <class Ring>
class LeadingSums {
 public:
  CUKILN_DEVICE void request(const Ring& ring, int turn, int row) {
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      const Quad* quads = ring.at(turn, min(slice_of(i), Ring::kSlices - 1), row * kTokenLanes);
      squares_[i] = load_live(quads->items);
      channels_[i] = load_live(quads + 1);
    }
  }

  /// Whether the last request, which was for this turn, found all of the warp's sums there.
  CUKILN_DEVICE bool is_complete(int turn) const {
    u32 stale = 0;
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      stale |= Ring::staleness(channels_[i], turn) | (__float_as_uint(squares_[i]) ^ Ring::parity(turn));
    }
    return !__any_sync(kFullWarp, stale & 1);
  }

  /// This lane's chain: the sum of squares, then the channels.
  CUKILN_DEVICE Vector<Quad, 2> chain() const {
    Vector<Quad, 2> sums{};
#pragma unroll
    for (int i = 0; i < kTerms; ++i) {
      if (slice_of(i) >= Ring::kSlices) continue;
      sums[0] = sums[0] + with_low_bits({squares_[i]}, 0);
      sums[1] = sums[1] + with_low_bits(channels_[i], 0);
    }
    return sums;
  }

 private:
  static constexpr int kTerms = ceil_div(Ring::kSlices, kChains);

  static CUKILN_DEVICE int slice_of(int term) { return term * kChains + lane_index() % kChains; }

  float squares_[kTerms];
  Quad channels_[kTerms];
};

}  // namespace cukiln
