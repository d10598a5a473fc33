// Stores to global memory that stay in one instruction. The compiler sometimes cuts a `store` into words.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

/// The address is on the run's size, which is at most 16 bytes.
template <class T, int kCount>
CUKILN_DEVICE void store_global(T* destination, const Vector<T, kCount>& values) {
  if constexpr (sizeof values == 16) {
    const auto words = bit_cast<Vector<u32, 4>>(values);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(destination), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
  } else if constexpr (sizeof values == 8) {
    const auto words = bit_cast<Vector<u32, 2>>(values);
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(destination), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    static_assert(sizeof values <= 4, "a run has 16, 8, or at most 4 bytes");
    store(destination, values);
  }
}

}  // namespace cukiln
