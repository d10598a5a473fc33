#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <cukiln/timer.hpp>

#include "runtime/driver/context.hpp"
#include "runtime/timing/cupti.hpp"
#include "runtime/timing/samplers.hpp"

namespace cukiln {

struct Timer::State : timing::Rig {
  using Rig::Rig;
};

namespace timing {
namespace {

void check_request(const std::vector<Workload>& workloads, const TimerOptions& options, const Rig& rig) {
  using detail::require;
  require(options.samples.value_or(1) >= 1, "the sample count is ", options.samples.value_or(1),
          "; expected at least 1");
  require(options.warmup_runs.value_or(0) >= 0, "the warm-up count is ", options.warmup_runs.value_or(0),
          "; expected at least 0");
  require(options.calls_per_graph >= 1, "calls_per_graph is ", options.calls_per_graph,
          "; expected at least 1");
  require(options.throttle_threshold >= 0 && options.throttle_threshold <= 1, "the throttle threshold is ",
          options.throttle_threshold, "; expected 0 to 1");
  for (const Workload& workload : workloads)
    require(workload.run != nullptr, "a workload has nothing to run");
  const CUcontext context = driver::context_of(options.stream.value_or(rig.stream()));
  require(context == nullptr || context == driver::context_of(rig.stream()),
          "the stream is of another GPU or context than the Timer; make a Timer for each");
}

/// Times by one method. Throws CuptiUnavailable.
std::vector<Timing> time_by(TimingMethod method, Rig& rig, const std::vector<Workload>& workloads,
                            const SavedState& state, const TimerOptions& options) {
  // A call that threw may have left some.
  rig.take_readings();
  std::vector<Subject> subjects;
  subjects.reserve(workloads.size());
  for (const Workload& workload : workloads) {
    subjects.emplace_back(workload, state, rig, options);
    if (method == TimingMethod::cupti && options.use_graph) subjects.back().capture();
  }
  const std::unique_ptr<Sampler> sampler = method == TimingMethod::cupti ? make_cupti_sampler(rig, subjects)
                                           : method == TimingMethod::events
                                               ? make_event_sampler(rig, subjects)
                                               : make_graph_sampler(rig, subjects, options.calls_per_graph);
  std::vector<Timing> timings = run_schedule(*sampler, subjects.size(), options, rig.nominal_clock_mhz());
  if (timings.empty()) throw CuptiUnavailable("CUPTI delivered no complete records");
  for (Timing& timing : timings) timing.method = method;
  return timings;
}

std::vector<Timing> time_by_best_method(Rig& rig, const std::vector<Workload>& workloads,
                                        const SavedState& state, const TimerOptions& options) {
  const TimingMethod by_events = options.use_graph ? TimingMethod::graph : TimingMethod::events;
  std::string warning;
  try {
    return time_by(options.use_cupti ? TimingMethod::cupti : by_events, rig, workloads, state, options);
  } catch (const CuptiUnavailable& reason) {
    warning = detail::concat(reason.what(), ", so events were used; they add a few microseconds");
  }
  std::vector<Timing> timings = time_by(by_events, rig, workloads, state, options);
  for (Timing& timing : timings) timing.warnings.push_back(warning);
  return timings;
}

}  // namespace
}  // namespace timing

Timer::Timer(const Runtime& runtime) : state_(std::make_unique<State>(runtime)) {}

Timer::~Timer() = default;

Timing Timer::time(const Workload& workload, const TimerOptions& options) {
  return time_interleaved({workload}, options).front();
}

std::vector<Timing> Timer::time_interleaved(const std::vector<Workload>& workloads,
                                            const TimerOptions& options) {
  timing::check_request(workloads, options, *state_);
  if (workloads.empty()) return {};
  const driver::StreamScope scope(state_->stream());
  const Stream stream = options.stream.value_or(state_->stream());
  const timing::SavedState saved(workloads, stream);
  const auto put_back = [&] {
    timing::wait_for_gpu();
    saved.restore(stream);
    timing::wait_for_gpu();
  };
  std::vector<Timing> timings;
  try {
    timings = timing::time_by_best_method(*state_, workloads, saved, options);
  } catch (...) {
    put_back();
    throw;
  }
  put_back();
  return timings;
}

Timing Timer::time_copy(std::size_t traffic_bytes, const TimerOptions& options) {
  constexpr std::size_t kStep = timing::Rig::kVectorBytes;
  const std::size_t bytes = std::max(traffic_bytes / 2 / kStep, std::size_t{1}) * kStep;
  const driver::StreamScope scope(state_->stream());
  const DeviceBuffer from(bytes);
  const DeviceBuffer to(bytes);
  state_->scramble(from, state_->stream());
  const std::vector<Timing> timings =
      time_interleaved({{.run = [&](Stream stream) { copy_async(to.data(), from.data(), bytes, stream); }},
                        {.run = [&](Stream stream) { state_->copy_by_kernel(to, from, stream); }}},
                       options);
  return *std::ranges::min_element(timings, {}, &Timing::median_us);
}

}  // namespace cukiln
