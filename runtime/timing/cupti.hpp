// CUPTI's activity tracing, opened on first need.
#pragma once

#include <stdexcept>
#include <vector>

#include "runtime/timing/activity.hpp"

namespace cukiln::timing {

/// Says why. It never leaves the timer, which then uses events.
struct CuptiUnavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Records kernels, copies and fills while it lives. A process can have one at a time.
class Trace {
 public:
  struct Records {
    std::vector<Activity> activities;
    std::size_t dropped = 0;
  };

  /// Throws CuptiUnavailable, without disturbing a profiler that is running.
  Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// What has been recorded since the last call. The GPU must be idle.
  Records take();

 private:
  void start();
  void stop();

  void* subscriber_ = nullptr;
  std::size_t enabled_kinds_ = 0;
};

}  // namespace cukiln::timing
