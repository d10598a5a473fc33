// Communication between the blocks of a cooperative launch, which all run at once.
#pragma once

#include "device/vector.cuh"

namespace cukiln {

/// The barrier that the driver provides to a cooperative launch of a one-dimensional grid, so it needs no
/// initialised memory. One thread of each block arrives, and later waits.
class GridBarrier {
 public:
  /// Publishes the writes that this thread made, or synchronised with.
  CUKILN_DEVICE void arrive() {
    // The arrivals of one round add up to the top bit.
    const u32 share = blockIdx.x == 0 ? kRoundBit - (gridDim.x - 1) : 1;
    asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
                 : "=r"(seen_)
                 : "l"(counter()), "r"(share)
                 : "memory");
  }

  CUKILN_DEVICE void wait() const {
    u32 now;
    do {
      asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter()) : "memory");
    } while (((now ^ seen_) & kRoundBit) == 0);
  }

 private:
  static constexpr u32 kRoundBit = 0x80000000;

  static CUKILN_DEVICE u32* counter() {
    u32 high, low;
    asm("mov.u32 %0, %%envreg1;" : "=r"(high));
    asm("mov.u32 %0, %%envreg2;" : "=r"(low));
    return reinterpret_cast<u32*>(u64{high} << 32 | low) + 1;
  }

  u32 seen_ = 0;
};

/// Reads what another block may be writing. Each of the four words is read whole.
CUKILN_DEVICE Vector<float, 4> load_live(const Vector<float, 4>* source) {
  Vector<float, 4> words;
  asm volatile("ld.relaxed.gpu.global.v4.f32 {%0, %1, %2, %3}, [%4];"
               : "=f"(words[0]), "=f"(words[1]), "=f"(words[2]), "=f"(words[3])
               : "l"(source)
               : "memory");
  return words;
}

/// Writes what another block may be reading.
CUKILN_DEVICE void store_live(Vector<float, 4>* destination, const Vector<float, 4>& words) {
  asm volatile("st.relaxed.gpu.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(destination), "f"(words[0]),
               "f"(words[1]), "f"(words[2]), "f"(words[3])
               : "memory");
}

}  // namespace cukiln
