#pragma once

#include <cstdint>
#include <cukiln/target.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cukiln {

/// Where this process first got a binary.
enum class Origin { compiled, disk, bundle, remote };

constexpr const char* name_of(Origin origin) {
  constexpr const char* names[] = {"compiled", "disk", "bundle", "remote"};
  return names[static_cast<int>(origin)];
}

/// What a kernel uses, read from its cubin with no GPU.
struct KernelResources {
  int registers = 0;
  int static_shared_bytes = 0;
  int stack_bytes = 0;
  int spill_store_bytes = 0;
  int spill_load_bytes = 0;
  /// From __launch_bounds__; 0 without.
  int max_threads = 0;
  std::vector<std::uint32_t> parameter_bytes;
};

/// One compiled specialisation.
struct Binary {
  Target target;
  Origin origin = Origin::compiled;
  /// The artifact key in hex: the request key, the NVRTC build and any toolkit headers.
  std::string key;
  /// The request key in hex: sources, instantiation, options and target.
  std::string request_key;
  std::string instantiation;
  /// The kernel's mangled name in the cubin.
  std::string symbol;
  std::string cubin;
  KernelResources resources;
  /// The version of the NVRTC that compiled it, such as 13000 for 13.0.
  int cuda_version = 0;
  std::string log;
};

using BinaryPtr = std::shared_ptr<const Binary>;

}  // namespace cukiln
