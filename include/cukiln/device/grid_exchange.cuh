// Communication between the blocks of a cooperative launch, which all run at once.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

namespace detail {

/// The arrivals of one round add up to this bit.
constexpr u32 kGridRoundBit = 0x80000000;

CUKILN_DEVICE u32 grid_arrival() { return blockIdx.x == 0 ? kGridRoundBit - (gridDim.x - 1) : 1; }

CUKILN_DEVICE u32* grid_counter() {
  u32 high, low;
  asm("mov.u32 %0, %%envreg1;" : "=r"(high));
  asm("mov.u32 %0, %%envreg2;" : "=r"(low));
  return reinterpret_cast<u32*>(u64{high} << 32 | low) + 1;
}

}  // namespace detail

/// By one thread of each block of a one-dimensional grid. Like cooperative groups, it uses the counter that
/// the driver gives a cooperative launch, so it needs no initialised memory.
CUKILN_DEVICE void sync_grid() {
  u32* const counter = detail::grid_counter();
  u32 before, now;
  asm volatile("atom.add.release.gpu.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(counter), "r"(detail::grid_arrival())
               : "memory");
  do {
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(now) : "l"(counter) : "memory");
  } while (((now ^ before) & detail::kGridRoundBit) == 0);
}

/// In place of `sync_grid`, for a block that has nothing to publish and nothing to wait for.
CUKILN_DEVICE void pass_grid_sync() {
  asm volatile("red.add.relaxed.gpu.u32 [%0], %1;" ::"l"(detail::grid_counter()), "r"(detail::grid_arrival())
               : "memory");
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
