// Finding a kernel's fastest configuration, and keeping it. docs/benchmarking.md walks through it.
#pragma once

#include <cstdint>
#include <cukiln/catalogue.hpp>
#include <cukiln/timer.hpp>

namespace cukiln {

/// One way to do a piece of work.
struct Candidate {
  Settings configuration;
  /// All that `workload` launches.
  std::vector<Specialization> kernels;
  Workload workload;
  /// Runs the candidate once, and says what is wrong with its results; nothing if they are right.
  std::function<std::string()> check;
  /// What runs untuned. It is timed even if it spills, and another must beat it by more than the noise.
  bool is_default = false;
};

struct Trial {
  Settings configuration;
  /// Why it was not timed: it did not compile or run, it spills, or it is wrong.
  std::string discarded;
  Timing timing;
};

struct TuneReport {
  /// One for each candidate, in order.
  std::vector<Trial> trials;
  std::size_t best = 0;
};

/// Compiles the candidates in parallel, discards the wrong and the spilling, and times the rest in turn on
/// the current GPU. Throws invalid_argument if none is left.
CUKILN_API TuneReport tune(Runtime& runtime, Timer& timer, const std::vector<Candidate>& candidates,
                           const TimerOptions& options = {});

/// Calls whose token or row counts round up to the same power of two share a tuning result.
constexpr std::int64_t count_class(std::int64_t count) {
  std::int64_t bound = 1;
  while (bound < count && bound < std::int64_t{1} << 62) bound *= 2;
  return bound;
}

struct TuningRecord {
  /// A shipped operation's name, or any name for a kernel of your own.
  std::string operation;
  /// DeviceInfo::name, and its target's.
  std::string gpu;
  std::string arch;
  /// What a model fixes, in any order.
  Settings shape;
  /// A result of `count_class`.
  std::int64_t max_count = 1;
  /// Empty where the default was best.
  Settings configuration;
  double median_us = 0;
};

/// The contents of a tuning file.
class CUKILN_API Tuning {
 public:
  /// Throws io or invalid_file.
  static Tuning read(const std::string& path);
  /// That of RuntimeOptions::tuning, read on first use; empty without one.
  static const Tuning& of(Runtime& runtime);
  /// Adds a record to a file, or replaces the one for the same class. The file is made if need be, is always
  /// whole, and keeps what other processes store meanwhile.
  static void store(const std::string& path, const TuningRecord& record);
  /// Logs that a record was passed over, such as one that names a tunable of an older release.
  static void report_stale(Runtime& runtime, const TuningRecord& record, const std::string& reason);

  /// Those of one shape, for any GPU and count.
  std::vector<const TuningRecord*> records_of(std::string_view operation, Settings shape) const;
  /// Null if this class has not been tuned on this model of GPU.
  const TuningRecord* find(std::string_view operation, const Settings& shape, std::int64_t count,
                           const DeviceInfo& device) const;

 private:
  std::vector<TuningRecord> records_;
};

}  // namespace cukiln
