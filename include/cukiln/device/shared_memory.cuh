// Shared memory by its 32-bit address, and the 128-byte swizzle that TMA and WGMMA use.
#pragma once

#include <cukiln/device/basics.cuh>

namespace cukiln {

CUKILN_DEVICE u32 shared_address(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// The offset of a 16-byte piece in a tile of 128-byte rows that starts on 1024 bytes.
__device__ constexpr u32 swizzle128(int row, int piece) { return row * 128 + ((piece ^ (row & 7)) << 4); }

/// The block's dynamic shared memory, which starts on 1024 bytes if the kernel has no static shared memory.
template <class T>
CUKILN_DEVICE T& dynamic_shared() {
  extern __shared__ __align__(1024) u8 dynamic_shared_bytes[];
  return *reinterpret_cast<T*>(dynamic_shared_bytes);
}

}  // namespace cukiln
