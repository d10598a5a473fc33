#pragma once

#include <atomic>
#include <cukiln/kernel.hpp>
#include <memory>
#include <mutex>

#include "runtime/driver/api.hpp"
#include "runtime/driver/loader.hpp"

namespace cukiln {

/// One cubin in the driver. Its kernels share its variables.
struct driver::Module {
  explicit Module(BinaryPtr compiled) : first(std::move(compiled)) {}
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;
  ~Module();

  /// The kernel whose cubin it is.
  const BinaryPtr first;
  /// Null until a kernel is loaded from it.
  CUlibrary library = nullptr;
  /// Whether it is the one for its template's plain kernels.
  bool is_common = false;
};

/// One kernel in the driver. A CUkernel belongs to no context, so it outlives any of them.
struct Kernel::State {
  State(BinaryPtr compiled, std::shared_ptr<driver::Module> in_module,
        driver::Loader::Retarget for_other_gpu);
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State();

  bool is_loaded_in(CUcontext context) const;
  /// Loads into the current context, unless that is done. Returns whether it did.
  bool load_in_current_context() const;
  CUfunction function_in_current_context() const;
  bool is_in_several_contexts() const {
    const Loaded* node = loaded_.load(std::memory_order_acquire);
    return node != nullptr && node->next != nullptr;
  }
  /// Null unless it is loaded there. Takes no lock.
  CUfunction loaded_function(unsigned long long context_id) const {
    const Loaded* node = loaded_.load(std::memory_order_acquire);
    while (node != nullptr && node->context_id != context_id) node = node->next.get();
    return node != nullptr ? node->function : nullptr;
  }

  const BinaryPtr binary;
  const driver::Loader::Retarget retarget;
  const driver::Api& api;
  const std::shared_ptr<driver::Module> module;
  CUkernel kernel = nullptr;
  /// The GPU it was last loaded on: where a thread with no context launches it.
  mutable std::atomic<int> home_device{0};

 private:
  struct Loaded {
    /// By id, since the driver reuses the address of a destroyed context.
    unsigned long long context_id;
    CUfunction function;
    std::unique_ptr<const Loaded> next;
  };

  /// Guards additions to `loaded_`, a list that only grows.
  mutable std::mutex mutex_;
  mutable std::atomic<const Loaded*> loaded_{nullptr};
};

}  // namespace cukiln
