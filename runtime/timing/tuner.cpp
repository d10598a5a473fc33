#include "runtime/timing/tuner.hpp"

#include <cukiln/detail/text.hpp>
#include <cukiln/runtime.hpp>

namespace cukiln {
namespace timing {
namespace {

/// Medians of repeated runs agree within this share.
constexpr double kRepeatability = 0.02;

std::string fault_of(Runtime& runtime, Target target, const Candidate& candidate) {
  try {
    for (const Specialization& kernel : candidate.kernels) {
      const int spilled = runtime.compile(kernel, target)->resources.spill_store_bytes;
      if (spilled != 0 && !candidate.is_default)
        return detail::concat("it spills ", spilled, " bytes of registers");
    }
    const std::string fault = candidate.check ? candidate.check() : "";
    return fault.empty() ? fault : "it is wrong: " + fault;
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

std::vector<Trial> screen(Runtime& runtime, Target target, const std::vector<Candidate>& candidates) {
  for (const Candidate& candidate : candidates) {
    for (const Specialization& kernel : candidate.kernels) runtime.compile_async(kernel, target);
  }
  std::vector<Trial> trials;
  trials.reserve(candidates.size());
  for (const Candidate& candidate : candidates) {
    trials.push_back({candidate.configuration, fault_of(runtime, target, candidate)});
  }
  return trials;
}

std::size_t choose(const std::vector<Candidate>& candidates, const std::vector<Trial>& trials) {
  const auto score = [&](std::size_t index) {
    return std::pair(
        !trials[index].discarded.empty(),
        trials[index].timing.median_us * (candidates[index].is_default ? 1 - kRepeatability : 1));
  };
  std::size_t best = 0;
  for (std::size_t index = 1; index < trials.size(); ++index) {
    if (score(index) < score(best)) best = index;
  }
  return best;
}

}  // namespace timing

TuneReport tune(Runtime& runtime, Timer& timer, const std::vector<Candidate>& candidates,
                const TimerOptions& options) {
  detail::require(!candidates.empty(), "there is no candidate to tune");
  TuneReport report{timing::screen(runtime, device_of(options.stream.value_or(nullptr)).target, candidates)};
  std::vector<Workload> workloads;
  for (std::size_t index = 0; index < candidates.size(); ++index) {
    if (report.trials[index].discarded.empty()) workloads.push_back(candidates[index].workload);
  }
  detail::require(!workloads.empty(), "every candidate was discarded; the first because ",
                  report.trials.front().discarded);
  std::vector<Timing> timings = timer.time_interleaved(workloads, options);
  auto next = timings.begin();
  for (Trial& trial : report.trials) {
    if (trial.discarded.empty()) trial.timing = std::move(*next++);
  }
  report.best = timing::choose(candidates, report.trials);
  return report;
}

}  // namespace cukiln
