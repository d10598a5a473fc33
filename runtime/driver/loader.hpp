#pragma once

#include <atomic>
#include <cstdint>
#include <cukiln/kernel.hpp>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace cukiln::driver {

/// Hands binaries to the driver, once each, and keeps them loaded while it lives.
class Loader {
 public:
  /// Gives the same kernel for the GPU that runs a stream, when that GPU is of another architecture.
  using Retarget = std::function<Kernel(Stream)>;

  /// Loads into the stream's context. With several GPUs and no context, the first launch picks one.
  Kernel load(const BinaryPtr& binary, Stream stream, const Retarget& retarget);

  /// Whether `load` would return without loading anything.
  bool is_loaded(const Binary& binary, Stream stream) const;

  /// How many times a binary was loaded into a context.
  std::uint64_t loads() const { return loads_.load(std::memory_order_relaxed); }

 private:
  mutable std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<Kernel::State>> by_key_;
  std::atomic<std::uint64_t> loads_{0};
};

}  // namespace cukiln::driver
