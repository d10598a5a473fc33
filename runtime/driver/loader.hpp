#pragma once

#include <atomic>
#include <cstdint>
#include <cukiln/kernel.hpp>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

namespace cukiln::driver {

struct Module;

/// Names a kernel among those of every cubin.
std::string kernel_key(const Binary& binary);

/// Hands binaries to the driver, once each, and keeps them loaded while it lives.
class Loader {
 public:
  /// Gives the same kernel for the GPU that runs a stream, when that GPU is of another architecture.
  using Retarget = std::function<Kernel(Stream)>;

  /// Loads into the stream's context. With several GPUs and no context, the first launch picks one.
  Kernel load(const BinaryPtr& binary, Stream stream, const Retarget& retarget);

  /// Notes that a kernel will run. Throws invalid_argument if one of its template's that was compiled apart
  /// already uses one of its variables.
  void claim_variables(const BinaryPtr& binary);

  /// Whether `load` would return without loading anything.
  bool is_loaded(const Binary& binary, Stream stream) const;

  /// How many times a binary was loaded into a context.
  std::uint64_t loads() const { return loads_.load(std::memory_order_relaxed); }

 private:
  /// What is loaded of one template and target.
  struct Source {
    std::vector<std::shared_ptr<Module>> modules;
    /// By variable.
    std::map<std::string, BinaryPtr> first_users;
  };

  const std::shared_ptr<Module>& module_for(const BinaryPtr& binary);

  mutable std::mutex mutex_;
  std::unordered_map<std::string, Source> sources_;
  /// These two by `kernel_key`.
  std::unordered_map<std::string, std::shared_ptr<Module>> module_of_kernel_;
  std::unordered_map<std::string, std::shared_ptr<Kernel::State>> by_key_;
  std::atomic<std::uint64_t> loads_{0};
};

}  // namespace cukiln::driver
