// One workload's samples, and the result that they make. Nothing here needs a GPU.
#pragma once

#include <cukiln/timer.hpp>

namespace cukiln::timing {

struct Sample {
  double us = 0;
  double clock_mhz = 0;
  /// With mangled names, and each part's own time in place of a median.
  std::vector<Timing::Part> parts;
};

class SampleSet {
 public:
  /// A sample below this clock counts as throttled.
  explicit SampleSet(double lowest_clock_mhz) : lowest_clock_mhz_(lowest_clock_mhz) {}

  void add(Sample sample);
  /// The samples that were not throttled.
  std::size_t size() const { return kept_.size(); }
  bool empty() const { return kept_.empty() && throttled_.empty(); }

  /// Of the first `count` samples. Where too few ran at full clock, throttled ones make up the number.
  Timing result(std::size_t count) const;

 private:
  double lowest_clock_mhz_;
  std::vector<Sample> kept_;
  std::vector<Sample> throttled_;
};

}  // namespace cukiln::timing
