// Barriers in shared memory, on which some threads arrive and others wait (sm_80 and later).
#pragma once

#include <cukiln/device/shared_memory.cuh>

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

  /// Arrives once the copies that this thread has started with device/async_copy.cuh are done.
  CUKILN_DEVICE void arrive_after_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// Holds the phase open until the copies that this thread has started are done. It is not an arrival.
  CUKILN_DEVICE void expect_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(this)) : "memory");
  }

  /// Arrives on this barrier's twin in a block of the cluster (sm_90 and later).
  CUKILN_DEVICE void arrive_in_block(int rank) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
        "[twin]; }" ::"r"(shared_address(this)),
        "r"(rank)
        : "memory");
  }

  /// Arrives, and holds the phase open until TMA has delivered this many more bytes (sm_90 and later).
  CUKILN_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)), "r"(bytes)
                 : "memory");
  }

  /// Like `wait`, but only looks.
  CUKILN_DEVICE bool has_ended(int phase) {
    u32 ended;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(shared_address(this)), "r"(phase & 1)
                 : "memory");
    return ended != 0;
  }

  /// Waits for the end of a phase, known by its lowest bit: it must be the current phase or the one before.
  CUKILN_DEVICE void wait(int phase) {
    u32 ended;
    do {
      if constexpr (kHas<Capability::tma>) {
        asm volatile(
            "{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
            : "=r"(ended)
            : "r"(shared_address(this)), "r"(phase & 1)
            : "memory");
      } else {
        ended = has_ended(phase);
      }
    } while (ended == 0);
  }
};

/// In place of __syncthreads after `init`, where other blocks of the cluster use the barriers (sm_90 and
/// later).
CUKILN_DEVICE void share_barriers_with_cluster() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// Orders this thread's ordinary accesses to shared memory before later ones by TMA or WGMMA.
CUKILN_DEVICE void fence_async_proxy() {
  if constexpr (kHas<Capability::tma>) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  }
}

}  // namespace cukiln
