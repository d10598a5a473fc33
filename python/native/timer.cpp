// The kernel timer, for cukiln.testing.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cukiln/timer.hpp>

#include "array_reader.hpp"

namespace cukiln::python {
namespace {

using namespace nb::literals;

std::chrono::microseconds from_milliseconds(double milliseconds) {
  return std::chrono::round<std::chrono::microseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

void construct_timer_options(TimerOptions* self, std::optional<int> warmup_runs, std::optional<int> samples,
                             bool use_cupti, bool use_graph, int calls_per_graph, bool cold_l2,
                             double warmup_ms, double sample_ms, bool rest, bool retake_throttled) {
  new (self) TimerOptions{.use_cupti = use_cupti,
                          .use_graph = use_graph,
                          .calls_per_graph = calls_per_graph,
                          .l2 = cold_l2 ? L2State::written : L2State::warm,
                          .warmup_runs = warmup_runs,
                          .samples = samples,
                          .warmup_time = from_milliseconds(warmup_ms),
                          .sample_time = from_milliseconds(sample_ms),
                          .rest_after_sample = rest,
                          .stream = read_stream(nb::none())};
  if (!retake_throttled) self->throttle_threshold = 0;
}

std::vector<Timing> time_callables(Timer& self, const std::vector<nb::callable>& calls,
                                   const TimerOptions& options) {
  std::vector<Workload> workloads;
  workloads.reserve(calls.size());
  for (const nb::callable& call : calls) {
    workloads.push_back({.run = [&call, &options](Stream stream) {
      poll_signals();
      const Relocked gil;
      // A graph is captured on the timer's own stream.
      stream == options.stream ? call()
                               : interop("call_on_stream")(call, reinterpret_cast<std::uintptr_t>(stream));
    }});
  }
  const Unlocked unlocked;
  return self.time_interleaved(workloads, options);
}

}  // namespace

void bind_timer(nb::module_& module) {
  nb::class_<TimerOptions>(module, "TimerOptions", "For timing on the stream that is current now.")
      .def("__init__", construct_timer_options, "warmup_runs"_a.none(), "samples"_a.none(),
           "use_cupti"_a = true, "use_graph"_a = false, "calls_per_graph"_a = 10, "cold_l2"_a = true,
           "warmup_ms"_a = 25, "sample_ms"_a = 100, "rest"_a = false, "retake_throttled"_a = true);
  nb::class_<Timing>(module, "Timing")
      .def_ro("samples_us", &Timing::samples_us)
      .def_ro("warnings", &Timing::warnings);
  nb::class_<Timer>(module, "Timer")
      .def("__init__", [](Timer* self) { new (self) Timer(default_runtime()); })
      .def("time", time_callables)
      .def("time_copy", &Timer::time_copy, nb::call_guard<Unlocked>());
}

}  // namespace cukiln::python
