// Kernels that store one constant, so that a cubin shows which headers went into it.
#pragma once

#include <cukiln/binary.hpp>
#include <string>

namespace cukiln::test {

constexpr const char* stores_v = "\n__global__ void k(int* p) { *p = 0x5a5a0000 + V; }\n";

/// The V from 1 to 9 that `stores_v` was compiled with; 0 for none.
inline int stored_value(const BinaryPtr& binary) {
  for (char value = 1; value <= 9; ++value) {
    if (binary->cubin.find(std::string{value, '\0', '\x5a', '\x5a'}) != std::string::npos) return value;
  }
  return 0;
}

}  // namespace cukiln::test
