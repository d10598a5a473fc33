// How many samples are taken, in which order, and what is taken again.
#pragma once

#include <cukiln/timer.hpp>

#include "runtime/timing/sample_set.hpp"

namespace cukiln::timing {

/// A way to take samples of workloads, which it knows by number.
class Sampler {
 public:
  /// The most calls of `take` between two of `collect`.
  static constexpr std::size_t kMaxBatch = 512;

  struct Batch {
    /// One for each `take`, in order; none if records were lost.
    std::vector<Sample> samples;
    std::size_t dropped_records = 0;
  };

  virtual ~Sampler() = default;
  /// Runs a workload once, and waits for it.
  virtual void take(std::size_t workload) = 0;
  virtual Batch collect() = 0;
};

/// Warms the workloads up, then samples them in turn. Returns nothing if records keep getting lost.
std::vector<Timing> run_schedule(Sampler& sampler, std::size_t workloads, const TimerOptions& options,
                                 double nominal_clock_mhz);

}  // namespace cukiln::timing
