#pragma once

#include <cukiln/device/basics.cuh>

namespace cukiln {

/// Starts the memory at a global address on its way to L2, without waiting for it.
CUKILN_DEVICE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

CUKILN_DEVICE void prefetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

}  // namespace cukiln
