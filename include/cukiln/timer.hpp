// Times the GPU work of any callable. docs/benchmarking.md gives the method.
#pragma once

#include <chrono>
#include <cstddef>
#include <cukiln/device.hpp>
#include <cukiln/export.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cukiln {

class Runtime;

enum class TimingMethod {
  cupti,   ///< from the first start to the last end of the call's kernels, copies and fills
  events,  ///< between two events around the call
  graph,   ///< between two events around each call, inside a graph
};

constexpr const char* name_of(TimingMethod method) {
  constexpr const char* names[] = {"cupti", "events", "graph"};
  return names[static_cast<int>(method)];
}

/// What the L2 cache holds when a timed call starts.
enum class L2State {
  written,  ///< another buffer's dirty lines, as after most kernels
  read,     ///< another buffer's clean lines, so that no write-back is charged to the call
  warm,     ///< whatever the previous call left
};

constexpr const char* name_of(L2State state) {
  constexpr const char* names[] = {"written", "read", "warm"};
  return names[static_cast<int>(state)];
}

struct TimerOptions {
  /// Without CUPTI, or where it is absent or taken, the method is `graph` or `events`, by `use_graph`.
  bool use_cupti = true;
  /// Captures the call and replays it. The call must then use the stream that it is given.
  bool use_graph = false;
  /// For the `graph` method: a sample is the mean of this many calls.
  int calls_per_graph = 10;
  L2State l2 = L2State::written;

  /// A count that is left unset follows from its time budget.
  std::optional<int> warmup_runs;
  std::optional<int> samples;
  std::chrono::microseconds warmup_time{25'000};
  std::chrono::microseconds sample_time{100'000};
  /// Rests for five times a sample's length after each, so that a hot kernel is not slowed by power limits.
  bool rest_after_sample = false;
  /// A sample taken below this share of the GPU's nominal clock is taken again. 0 keeps all.
  double throttle_threshold = 0.75;

  /// The stream that the call uses. Unset, the timer supplies one.
  std::optional<Stream> stream;
};

struct DeviceRange {
  void* data = nullptr;
  std::size_t bytes = 0;
};

struct Workload {
  /// Enqueues one call.
  std::function<void(Stream)> run;
  /// Memory that the call updates in place. It is restored before each call, and when timing ends.
  std::vector<DeviceRange> state;
  /// Enqueues anything else that must precede each call. Not timed.
  std::function<void(Stream)> reset;
};

struct Statistics {
  double median_us = 0;
  double mean_us = 0;
  /// The population standard deviation.
  double deviation_us = 0;
  double min_us = 0;
  double lower_quartile_us = 0;
  double upper_quartile_us = 0;
  double max_us = 0;
};

/// Removes no outlier. Throws invalid_argument without samples.
CUKILN_API Statistics summarize(std::vector<double> samples_us);

struct Timing : Statistics {
  /// One kernel, copy or fill of the call.
  struct Part {
    std::string name;
    double median_us = 0;
  };

  /// In the order in which they were taken. Never empty.
  std::vector<double> samples_us;
  /// The method that was really used.
  TimingMethod method = TimingMethod::cupti;
  /// With CUPTI, in order of their start.
  std::vector<Part> parts;
  double sm_clock_mhz = 0;
  int throttled_samples = 0;
  std::size_t dropped_records = 0;
  /// Such as why CUPTI was not used.
  std::vector<std::string> warnings;
};

/// Belongs to the context that is current when it is made, and holds a buffer of twice the L2's size there.
/// Use it from one thread at a time.
class CUKILN_API Timer {
 public:
  /// Its own few kernels use the runtime's cache, but are neither recorded nor counted. Throws no_gpu.
  explicit Timer(const Runtime& runtime);
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer();

  /// Throws invalid_argument if CUPTI sees no GPU work in the call.
  Timing time(const Workload& workload, const TimerOptions& options = {});
  Timing time(const std::function<void(Stream)>& run, const TimerOptions& options = {}) {
    return time(Workload{run, {}, {}}, options);
  }
  /// Takes one sample of each in turn, so that a drift in clock or temperature favours none.
  std::vector<Timing> time_interleaved(const std::vector<Workload>& workloads,
                                       const TimerOptions& options = {});

  /// The ceiling for work that reads and writes `traffic_bytes` in all: the faster of the driver's copy and a
  /// plain copy kernel. Allocates that much for the time of the call.
  Timing time_copy(std::size_t traffic_bytes, const TimerOptions& options = {});

  struct State;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace cukiln
