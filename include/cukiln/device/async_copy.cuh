// Copies from global to shared memory that a thread starts and later waits for (sm_80 and later).
#pragma once

#include <cukiln/device/shared_memory.cuh>

namespace cukiln {

/// Copies 16 aligned bytes, or writes zeros and reads nothing if the source is not `present`.
CUKILN_DEVICE void copy_async_16(u32 destination, const void* source, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(destination), "l"(source),
               "r"(present ? 16 : 0)
               : "memory");
}

/// The same for data that is read once: its lines are the first to leave L2.
CUKILN_DEVICE void copy_async_16_once(u32 destination, const void* source, bool present = true) {
  // CUDA 13.0 assembles an illegal instruction if it can split a uniform part off this address. The mask
  // hides it.
  destination &= 0x7FFFFFFF;
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;" ::"r"(destination),
               "l"(source), "r"(present ? 16 : 0), "l"(policy)
               : "memory");
}

CUKILN_DEVICE void copy_async_4(u32 destination, const void* source) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(destination), "l"(source) : "memory");
}

/// Closes the group of copies that this thread has started since the last call.
CUKILN_DEVICE void commit_async_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits for all but this thread's latest `kPending` groups. Other threads see the bytes after a barrier.
template <int kPending = 0>
CUKILN_DEVICE void wait_async_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace cukiln
