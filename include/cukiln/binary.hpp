#pragma once

#include <cstdint>
#include <cukiln/target.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cukiln {

/// Where this process first got a binary. A `given` one is a cubin that was built elsewhere.
enum class Origin { compiled, disk, bundle, remote, given };

constexpr const char* name_of(Origin origin) {
  constexpr const char* names[] = {"compiled", "disk", "bundle", "remote", "given"};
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
  /// The artifact key in hex: the request key, the compiler's build and any toolkit headers.
  std::string key;
  /// The request key in hex: sources, instantiation, options and target.
  std::string request_key;
  std::string instantiation;
  /// The kernel's mangled name in the cubin.
  std::string symbol;
  std::string cubin;
  KernelResources resources;
  /// The version of its compiler, such as 13000 for 13.0; 0 for a given cubin.
  int cuda_version = 0;
  std::string log;
  /// In hex, the same for every kernel of one template and target.
  std::string source_key;
  /// In hex, the same for kernels of that template whose cubins are equal.
  std::string cubin_key;
  /// Whether it is a plain kernel or one of TemplateOptions::kernels. Those are loaded as one module.
  bool is_in_every_compile = false;
  /// The symbols of the writable __device__ variables with no initial value that it can reach.
  std::vector<std::string> variables;
};

using BinaryPtr = std::shared_ptr<const Binary>;

}  // namespace cukiln
