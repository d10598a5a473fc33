// The kernel timer, for cukiln.testing.bench_gpu_time.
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
  const auto run = [&call](Stream /*stream*/) {
    const nb::gil_scoped_acquire gil;
    poll_signals();
    call();
  };
  Timing timing;
  {
    const nb::gil_scoped_release unlocked;
    timing = Timer(runtime).time(run, options);
  }
  return nb::make_tuple(timing.samples_us, timing.warnings);
}

}  // namespace

void bind_timer(nb::module_& module) {
  module.def("time_callable", time_callable, "call"_a, nb::kw_only(), "stream"_a.none(), "use_cupti"_a,
             "use_graph"_a, "calls_per_graph"_a, "cold_l2"_a, "warmup_runs"_a.none(), "samples"_a.none(),
             "warmup_ms"_a, "sample_ms"_a, "rest"_a, "retake_throttled"_a);
}

}  // namespace cukiln::python
