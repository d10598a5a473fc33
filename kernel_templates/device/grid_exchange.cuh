// Communication between the blocks of a cooperative launch, which all run at once.
#pragma once

#include "device/vector.cuh"

namespace cukiln {

/// By one thread of each block of a one-dimensional grid. Like cooperative groups, it uses the counter that
/// the driver gives a cooperative launch, so it needs no initialised memory.
CUKILN_DEVICE void sync_grid() {
  u32 high, low;
  asm("mov.u32 %0, %%envreg1;" : "=r"(high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(low));
  u32* const counter = reinterpret_cast<u32*>(u64{high} << 32 | low) + 1;
  // The arrivals of one round add up to the top bit.
  constexpr u32 kRoundBit = 0x80000000;
  const u32 share = blockIdx.x == 0 ? kRoundBit - (gridDim.x - 1) : 1;
  u32 before, now;
  asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;" : "=r"(before) : "l"(counter), "r"(share) : "memory");
  do {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  } while (((now ^ before) & kRoundBit) == 0);
}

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
