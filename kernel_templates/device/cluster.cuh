// The blocks of a cluster (sm_90 and later): their barrier, and each other's shared memory.
#pragma once

#include "device/shared_memory.cuh"

namespace cukiln {

/// Releases this thread's earlier writes to the cluster. Whole warps call it.
CUKILN_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive.aligned;" ::: "memory"); }

/// Waits until every thread of the cluster that still runs has arrived. Whole warps call it.
CUKILN_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait.aligned;" ::: "memory"); }

/// The address, in block `rank` of the cluster, of what this block holds at `local`.
CUKILN_DEVICE u32 address_in_cluster_block(u32 rank, const void* local) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(local)), "r"(rank));
  return address;
}

/// An atomic addition. That block must have started, and must not have ended.
CUKILN_DEVICE void add_in_cluster_block(u32 rank, int* local, int value) {
  asm volatile(
      "red.relaxed.cluster.shared::cluster.add.s32 [%0], %1;" ::"r"(address_in_cluster_block(rank, local)),
      "r"(value)
      : "memory");
}

}  // namespace cukiln
