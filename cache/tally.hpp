#pragma once

#include <atomic>
#include <cukiln/counters.hpp>
#include <functional>
#include <string>
#include <utility>

namespace cukiln::cache {

/// The tiers' counters and their one way to report a fault. Thread-safe.
class Tally {
 public:
  using Counter = std::uint64_t Counters::*;
  using Listener = std::function<void(const std::string& message, bool first)>;

  explicit Tally(Listener listener = {}) : listener_(std::move(listener)) {}

  /// Returns the count before.
  std::uint64_t add(Counter counter, std::uint64_t amount = 1) {
    return std::atomic_ref(counters_.*counter).fetch_add(amount, std::memory_order_relaxed);
  }

  void fault(Counter tier, const std::string& message) {
    bool first = add(tier) == 0;
    if (listener_) listener_(message, first);
  }

  void add_to(Counters& totals) {
    for (Counter counter :
         {&Counters::wait_ns, &Counters::lock_timeouts, &Counters::misses_absent, &Counters::misses_damaged,
          &Counters::misses_newer_format, &Counters::misses_unreadable, &Counters::evictions,
          &Counters::bundle_faults, &Counters::disk_faults, &Counters::remote_faults}) {
      totals.*counter += add(counter, 0);
    }
  }

 private:
  Listener listener_;
  Counters counters_;
};

}  // namespace cukiln::cache
