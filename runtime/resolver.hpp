// The memory tier, in which identical requests share one look-up and one compile.
#pragma once

#include <sys/types.h>

#include <future>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/deploy/recorder.hpp"
#include "runtime/task_queue.hpp"
#include "runtime/tiers.hpp"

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
  /// Keeps an entry that no request has asked for yet, unless memory has one for its request key.
  BinaryPtr adopt(cache::Found found);

  pid_t owner() const { return owner_; }
  const Log& log() const { return log_; }
  Tiers& tiers() { return tiers_; }
  Recorder& recorder() { return recorder_; }
  void add_counters(Counters& totals) const;

 private:
  using Promise = std::shared_ptr<std::promise<BinaryPtr>>;

  /// The request's future, and a promise if it is new and so the caller's to keep.
  std::pair<std::shared_future<BinaryPtr>, Promise> join(const Request& request);
  void fulfil(const Request& request, OnMiss on_miss, std::promise<BinaryPtr>& promise);
  void reject(const Request& request, std::promise<BinaryPtr>& promise);

  const pid_t owner_;
  const Log log_;
  Tiers tiers_;
  Recorder recorder_;
  std::mutex mutex_;
  std::map<cache::Digest, std::shared_future<BinaryPtr>> binaries_;
  std::atomic<std::uint64_t> memory_hits_{0};
  /// Two queues, so that a hit never waits behind compiles. Look-ups feed compiles, so they end first.
  TaskQueue compiles_;
  TaskQueue lookups_;
};

}  // namespace cukiln
