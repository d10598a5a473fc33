// Writing to the shared memory of another block of the cluster (sm_90 and later).
//
// A destination is named by its twin in this block. Its bytes count towards the twin of `delivered`, on which
// the receiver calls `arrive_expecting`. Neither block may end before they are in.
#pragma once

#include <cukiln/device/mbarrier.cuh>

namespace cukiln {

CUKILN_DEVICE u32 address_in_block(const void* twin, int rank) {
  u32 address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(twin)), "r"(rank));
  return address;
}

/// By one thread, after the source's writers have called `fence_async_proxy`. All is on 16 bytes.
CUKILN_DEVICE void copy_to_block(int rank, const void* destination, const void* source, int bytes,
                                 const Mbarrier& delivered) {
  asm volatile(
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          address_in_block(destination, rank)),
      "r"(shared_address(source)), "r"(bytes), "r"(address_in_block(&delivered, rank))
      : "memory");
}

CUKILN_DEVICE void store_in_block(int rank, const int& destination, int value, const Mbarrier& delivered) {
  asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(
                   address_in_block(&destination, rank)),
               "r"(value), "r"(address_in_block(&delivered, rank))
               : "memory");
}

/// Returns once every thread of the cluster has called it or ended. It orders no memory.
CUKILN_DEVICE void wait_for_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

}  // namespace cukiln
