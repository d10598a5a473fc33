// Tunes the kernel's block size and times the winner against a copy. Given a file, it stores the result
// there.
#include <cstdio>

#include "row_sum.hpp"

int main(int argc, char** argv) try {
  constexpr int kRows = 4096;
  constexpr int kColumns = 4096;
  cukiln::Runtime runtime;
  cukiln::Timer timer(runtime);
  RowSumProblem problem(runtime, kRows, kColumns);

  std::vector<cukiln::Candidate> candidates;
  for (const int threads : {32, 128, 256, 1024}) {
    candidates.push_back(
        {.configuration = {{"threads", std::to_string(threads)}},
         .kernels = {row_sum(threads)},
         .workload = {[&, threads](cukiln::Stream stream) { problem.launch(threads, stream); }},
         .check =
             [&, threads] {
               const cukiln::testing::Comparison comparison = problem.check(threads);
               return comparison ? "" : comparison.message;
             },
         .is_default = threads == 128});
  }
  const cukiln::TimerOptions options{.warmup_runs = 5, .samples = 30};
  const cukiln::TuneReport report = cukiln::tune(runtime, timer, candidates, options);
  for (const cukiln::Trial& trial : report.trials) {
    std::printf("%4s threads: %6.2f us %s\n", trial.configuration[0].second.c_str(), trial.timing.median_us,
                trial.discarded.c_str());
  }
  const cukiln::Trial& best = report.trials[report.best];
  const cukiln::Timing copy = timer.time_copy(sizeof(float) * kRows * (kColumns + 1), options);
  std::printf("The best runs at %.2f of a copy, by %s\n", copy.median_us / best.timing.median_us,
              name_of(best.timing.method));
  if (argc < 2) return 0;

  const cukiln::DeviceInfo& gpu = cukiln::device_of();
  const cukiln::Settings shape{{"columns", std::to_string(kColumns)}};
  cukiln::Tuning::store(argv[1], {"row_sum", gpu.name, gpu.target.name(), shape, cukiln::count_class(kRows),
                                  best.configuration, best.timing.median_us});
  // An engine would do this at start-up.
  const cukiln::Tuning tuning = cukiln::Tuning::read(argv[1]);
  std::printf("For 3000 rows, %s gives %s threads\n", argv[1],
              tuning.find("row_sum", shape, 3000, gpu)->configuration[0].second.c_str());
  return 0;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n%s", error.what(), error.log().c_str());
  return 1;
}
