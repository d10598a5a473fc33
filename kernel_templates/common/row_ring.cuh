// Keeps the coming rows of a persistent block on their way to shared memory.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/vector.cuh>

namespace cukiln {

/// For each row, a thread has `kPieces` pieces of 16 bytes and one float. It reads only what it copied
/// itself, so no barrier is needed. Call `fill` `kStages` times; then for each row `wait`, read, and `fill`
/// again.
template <int kStages, int kPieces, int kThreads, bool kEvictsFirst = false>
class RowRing {
 public:
  /// `source(piece)` is an address, and `has(piece)` says whether this thread has that piece.
  template <class Has, class Source>
  CUKILN_DEVICE void fill(bool has_row, const float* scalar, Has has, Source source) {
    if (has_row) {
#pragma unroll
      for (int piece = 0; piece < kPieces; ++piece) {
        if (!has(piece)) continue;
        const u32 place = shared_address(&stage().pieces[piece][threadIdx.x]);
        kEvictsFirst ? copy_async_16_once(place, source(piece)) : copy_async_16(place, source(piece));
      }
      copy_async_4(shared_address(&stage().scalars[threadIdx.x]), scalar);
    }
    commit_async_copies();
    turn_ = turn_ + 1 == kStages ? 0 : turn_ + 1;
  }

  CUKILN_DEVICE void wait() const { wait_async_copies<kStages - 1>(); }
  template <class Piece>
  CUKILN_DEVICE Piece read(int piece) const {
    return bit_cast<Piece>(load<4>(stage().pieces[piece][threadIdx.x].items));
  }
  CUKILN_DEVICE float scalar() const { return stage().scalars[threadIdx.x]; }

 private:
  struct Stage {
    Vector<u32, 4> pieces[kPieces][kThreads];
    float scalars[kThreads];
  };

  CUKILN_DEVICE Stage& stage() const { return dynamic_shared<Stage[kStages]>()[turn_]; }

  int turn_ = 0;
};

}  // namespace cukiln
