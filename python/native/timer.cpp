// The kernel timer, for cukiln.testing.bench_gpu_time.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cukiln/timer.hpp>

#include "array_reader.hpp"

namespace cukiln::python {
namespace {

using namespace nb::literals;

std::chrono::microseconds from_milliseconds(double milliseconds) {
  return std::chrono::round<std::chrono::microseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

Workload workload_of(const nb::callable& call) {
  return {.run = [&call](Stream /*stream*/) {
    const nb::gil_scoped_acquire gil;
    poll_signals();
    call();
  }};
}

std::vector<std::vector<double>> time_in_turns(Timer& timer, const std::vector<nb::callable>& calls,
                                               nb::handle stream, std::optional<int> warmup_runs,
                                               std::optional<int> samples) {
  const TimerOptions options{.warmup_runs = warmup_runs, .samples = samples, .stream = read_stream(stream)};
  std::vector<Workload> workloads;
  std::transform(calls.begin(), calls.end(), std::back_inserter(workloads), workload_of);
  std::vector<Timing> timings;
  {
    const nb::gil_scoped_release unlocked;
    timings = timer.time_interleaved(workloads, options);
  }
  std::vector<std::vector<double>> samples_us;
  for (Timing& timing : timings) {
    for (const std::string& warning : timing.warnings) nb::module_::import_("warnings").attr("warn")(warning);
    samples_us.push_back(std::move(timing.samples_us));
  }
  return samples_us;
}

std::vector<double> time_copy(Timer& timer, std::size_t traffic_bytes, std::optional<int> warmup_runs,
                              std::optional<int> samples) {
  return timer.time_copy(traffic_bytes, {.warmup_runs = warmup_runs, .samples = samples}).samples_us;
}

/// The samples in microseconds, and the timer's warnings.
nb::tuple time_callable(const nb::callable& call, nb::handle stream, bool use_cupti, bool use_graph,
                        int calls_per_graph, bool cold_l2, std::optional<int> warmup_runs,
                        std::optional<int> samples, double warmup_ms, double sample_ms, bool rest,
                        bool retake_throttled) {
  TimerOptions options{.use_cupti = use_cupti,
                       .use_graph = use_graph,
                       .calls_per_graph = calls_per_graph,
                       .l2 = cold_l2 ? L2State::written : L2State::warm,
                       .warmup_runs = warmup_runs,
                       .samples = samples,
                       .warmup_time = from_milliseconds(warmup_ms),
                       .sample_time = from_milliseconds(sample_ms),
                       .rest_after_sample = rest,
                       .stream = read_stream(stream)};
  if (!retake_throttled) options.throttle_threshold = 0;
  const Runtime& runtime = default_runtime();
  Timing timing;
  {
    const nb::gil_scoped_release unlocked;
    timing = Timer(runtime).time(workload_of(call), options);
  }
  return nb::make_tuple(timing.samples_us, timing.warnings);
}

}  // namespace

void bind_timer(nb::module_& module) {
  module.def("time_callable", time_callable, "call"_a, nb::kw_only(), "stream"_a.none(), "use_cupti"_a,
             "use_graph"_a, "calls_per_graph"_a, "cold_l2"_a, "warmup_runs"_a.none(), "samples"_a.none(),
             "warmup_ms"_a, "sample_ms"_a, "rest"_a, "retake_throttled"_a);
  nb::class_<Timer>(module, "Timer")
      .def("__init__", [](Timer* self) { new (self) Timer(default_runtime()); })
      .def("time_interleaved", time_in_turns, "calls"_a, "stream"_a.none(), "warmup_runs"_a.none(),
           "samples"_a.none())
      .def("time_copy", time_copy, "traffic_bytes"_a, "warmup_runs"_a.none(), "samples"_a.none(),
           nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace cukiln::python
