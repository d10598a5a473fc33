// Barriers in shared memory, on which some threads arrive and others wait (sm_80 and later).
#pragma once

#include "device/shared_memory.cuh"

namespace cukiln {

/// A phase ends when all its arrivals and expected bytes are in. Phases are numbered from 0.
struct Mbarrier {
  u64 word;

  /// By one thread, followed by a barrier; for TMA, by `fence_async_proxy` first.
  CUKILN_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  CUKILN_DEVICE void arrive() {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(shared_address(this))
                 : "memory");
  }

  /// One arrival that stands for the whole warp's earlier accesses.
  CUKILN_DEVICE void arrive_as_warp() {
    __syncwarp();
    if (lane_index() == 0) arrive();
  }

  /// Arrives, and holds the phase open until TMA has delivered this many more bytes (sm_90 and later).
  CUKILN_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  /// Waits for the end of a phase, known by its lowest bit: it must be the current phase or the one before.
  CUKILN_DEVICE void wait(int phase) {
    u32 ended;
    do {
      asm volatile(
#if CUKILN_ARCH >= 900
          "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#else
          "{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
#endif
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(phase & 1)
          : "memory");
    } while (ended == 0);
  }
};

/// Orders this thread's ordinary accesses to shared memory before later ones by TMA or WGMMA.
CUKILN_DEVICE void fence_async_proxy() {
#if CUKILN_ARCH >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

}  // namespace cukiln
