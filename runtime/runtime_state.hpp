#pragma once

#include <atomic>
#include <cukiln/runtime.hpp>
#include <mutex>
#include <unordered_map>

#include "runtime/driver/fault_board.hpp"
#include "runtime/driver/loader.hpp"
#include "runtime/lookup/resolver.hpp"

namespace cukiln {

struct Runtime::State : std::enable_shared_from_this<State> {
  explicit State(RuntimeOptions given);
  ~State();

  /// A forked child gets a new one on its first call, and never touches its parent's.
  Resolver& resolver();
  const Log& log() { return resolver().log(); }

  /// Makes the request, and records it if that is switched on.
  Request request(const Specialization& specialization, Target target);
  Target target_for(const DeviceInfo& device,
                    const std::function<std::vector<Specialization>(Target)>& kernels_for);
  Target target_for(const DeviceInfo& device, const Specialization& specialization);
  Kernel kernel(const Specialization& specialization, Stream stream, Target target);
  /// Loads whether or not the runtime is frozen.
  Kernel load(const BinaryPtr& binary, Stream stream);

  /// Made on first need.
  driver::FaultBoard& faults();
  /// Null before that, and in a forked child, to which its thread did not come along.
  driver::FaultBoard* own_faults() const;

  struct Attachment {
    const void* tag;
    std::shared_ptr<void> value;
    std::unique_ptr<Attachment> next;
  };

  const RuntimeOptions options;
  std::atomic<OnMiss> on_compile;
  /// `compile` allows loads.
  std::atomic<OnMiss> on_load{OnMiss::compile};
  driver::Loader loader;
  std::recursive_mutex attach_mutex;
  /// Owns the list, newest first.
  std::atomic<Attachment*> attachments{nullptr};
  std::atomic<driver::FaultBoard*> fault_board{nullptr};

 private:
  std::atomic<Resolver*> resolver_;
  pid_t fault_board_owner_ = 0;
  std::mutex sources_mutex_;
  /// By `driver::kernel_key`: what a kernel is made from, for when it is launched on a GPU of another
  /// architecture.
  std::unordered_map<std::string, Specialization> sources_;
};

}  // namespace cukiln
