// The timer against kernels of known length, and against itself. Needs the GPU alone.
#include <algorithm>
#include <cmath>
#include <cstdio>

#include "testing/rigs/known_kernels.hpp"

namespace {

using namespace cukiln;

constexpr TimerOptions kOptions{.warmup_runs = 5, .samples = 30};

bool verdict(bool met) {
  std::puts(met ? "  met" : "  MISSED");
  return met;
}

bool measures_known_spins(Timer& timer, const test::Spinner& spinner) {
  std::puts(
      "A spin of known length, in us (target: within 1% or 2 us)\n   known  runtime API  driver API       "
      "graph");
  bool all_met = true;
  for (const long long us : {10, 100, 1000}) {
    std::printf("%8lld ", us);
    bool met = true;
    for (const Timing& timing : timer.time_interleaved(
             {spinner.by_runtime_api(us), spinner.by_driver_api(us), spinner.by_graph(us)}, kOptions)) {
      std::printf("%12.2f", timing.median_us);
      const auto known = static_cast<double>(us);
      met &= timing.method == TimingMethod::cupti &&
             std::fabs(timing.median_us - known) <= std::max(2.0, known / 100);
    }
    all_met &= verdict(met);
  }
  return all_met;
}

template <class Time>
bool repeats(const char* name, Time time) {
  std::vector<double> medians(5);
  std::ranges::generate(medians, [&] { return time().median_us; });
  const Statistics spread = summarize(medians);
  const double range = spread.max_us / spread.min_us - 1;
  std::printf("%18s  %8.2f to %8.2f us  %5.2f%%", name, spread.min_us, spread.max_us, 100 * range);
  return verdict(range <= 0.02);
}

}  // namespace

int main() try {
  Runtime runtime;
  Timer timer(runtime);
  const test::Spinner spinner(runtime);
  detail::require(spinner.has_runtime_api(), "this needs the CUDA runtime library of 12.8 or later");
  std::printf("%s\n", device_of().name.c_str());
  bool met = measures_known_spins(timer, spinner);

  std::puts("Medians of five repeats (target: within 2%)");
  met &= repeats("spin of 20 us", [&] { return timer.time(spinner.by_driver_api(20), kOptions); });
  met &= repeats("copy of 32 MiB", [&] { return timer.time_copy(std::size_t{64} << 20, kOptions); });
  met &= repeats("copy of 256 MiB", [&] { return timer.time_copy(std::size_t{512} << 20, kOptions); });

  std::puts("The other methods on a spin of 100 us");
  for (const bool use_graph : {false, true}) {
    const Timing timing =
        timer.time(spinner.by_driver_api(100),
                   {.use_cupti = false, .use_graph = use_graph, .warmup_runs = 2, .samples = 10});
    std::printf("%18s  %8.2f us\n", name_of(timing.method), timing.median_us);
  }
  return met ? 0 : 1;
} catch (const Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
