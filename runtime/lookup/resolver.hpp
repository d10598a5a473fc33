// The memory tier, in which identical requests share one look-up and one compile.
#pragma once

#include <sys/types.h>

#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/lookup/recorder.hpp"
#include "runtime/lookup/tiers.hpp"
#include "support/task_queue.hpp"

namespace cukiln {

/// All of a runtime that holds a thread, a lock or a child process, and so belongs to one process.
/// Thread-safe.
class Resolver {
 public:
  /// `options` outlive it.
  explicit Resolver(const RuntimeOptions& options);
  /// Unfinished futures get `cancelled`.
  ~Resolver();

  BinaryPtr get(const Request& request, OnMiss on_miss);
  std::shared_future<BinaryPtr> get_async(const Request& request, OnMiss on_miss);
  /// Keeps a bundle's entry that no request has asked for yet, and gives its kernels.
  std::vector<BinaryPtr> adopt(const cache::Found& found);
  /// Whether memory has the request's binary now.
  bool is_in_memory(const Request& request, bool only_bundled);

  pid_t owner() const { return owner_; }
  const Log& log() const { return log_; }
  Tiers& tiers() { return tiers_; }
  Recorder& recorder() { return recorder_; }
  void add_counters(Counters& totals) const;

 private:
  /// What a look-up or compile came to. It serves each template for which its reads hold.
  struct Outcome {
    /// Unique in the process; 0 for a failure that is not remembered.
    std::uint64_t number = 0;
    /// Empty for a failure.
    std::vector<BinaryPtr> binaries;
    std::exception_ptr failure;
    /// Empty where only the template that asked can be served.
    std::optional<std::vector<cache::Reads>> reads;
    bool is_format1 = false;
  };
  using OutcomePtr = std::shared_ptr<const Outcome>;

  struct Waiter {
    Waiter(Request wanted, OnMiss policy) : request(std::move(wanted)), on_miss(policy) {}

    Request request;
    OnMiss on_miss;
    std::promise<BinaryPtr> promise;
    std::shared_future<BinaryPtr> future = promise.get_future().share();
  };
  using WaiterPtr = std::shared_ptr<Waiter>;

  struct Slot {
    std::vector<OutcomePtr> outcomes;
    /// The first is being resolved. The rest then see whether its outcome serves them.
    std::vector<WaiterPtr> waiters;
  };

  static std::shared_ptr<Outcome> outcome_of(const cache::Found& found);
  bool serves(const Request& request, const Outcome& outcome);
  /// The outcome that serves the request. Without one, `lock` is held and no other has been added.
  OutcomePtr recall(const Request& request, std::unique_lock<std::mutex>& lock);
  /// Answers from memory or queues. Returns whether the waiter is first, and so the caller's to resolve.
  bool join(WaiterPtr& waiter, bool may_share);
  void start(const WaiterPtr& waiter);
  /// Answers the first waiter of a key with what `obtain` gives, unless that is nothing, and moves the rest
  /// on.
  bool resolve(const WaiterPtr& waiter, const std::function<std::optional<cache::Found>()>& obtain);
  void keep(const Request& request, const OutcomePtr& outcome);
  static void answer(Waiter& waiter, const Outcome& outcome);

  const pid_t owner_;
  const Log log_;
  Tiers tiers_;
  Recorder recorder_;
  std::mutex mutex_;
  std::map<cache::Digest, Slot> slots_;
  std::atomic<bool> has_format1_{false};
  std::atomic<std::uint64_t> memory_hits_{0};
  /// Two queues, so that a hit never waits behind compiles. Each feeds the other.
  TaskQueue compiles_;
  TaskQueue lookups_;
};

}  // namespace cukiln
