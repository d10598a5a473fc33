#include "runtime/timing/schedule.hpp"

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <thread>
#include <utility>

namespace cukiln::timing {
namespace {

using ScheduleClock = std::chrono::steady_clock;

/// Under a time budget, enough for a median.
constexpr std::size_t kFewestSamples = 3;
constexpr int kRetakes = 2;
constexpr std::chrono::milliseconds kRecoveryPause{50};
constexpr int kRestPerSample = 5;

class Schedule {
 public:
  Schedule(Sampler& sampler, std::size_t workloads, const TimerOptions& options, double nominal_clock_mhz)
      : sampler_(&sampler),
        options_(&options),
        lowest_clock_mhz_(options.throttle_threshold * nominal_clock_mhz),
        sets_(workloads, SampleSet(lowest_clock_mhz_)) {}

  std::vector<Timing> run() {
    take_rounds(options_->warmup_runs, options_->warmup_time, 1);
    std::ranges::fill(sets_, SampleSet(lowest_clock_mhz_));
    const std::size_t wanted = take_rounds(options_->samples, options_->sample_time, kFewestSamples);
    for (int retake = 0; retake < kRetakes; ++retake) {
      const std::size_t fewest = std::ranges::min_element(sets_, {}, &SampleSet::size)->size();
      if (fewest >= wanted) break;
      std::this_thread::sleep_for(kRecoveryPause);
      take_rounds(static_cast<int>(wanted - fewest), {}, 0);
    }
    if (std::ranges::any_of(sets_, &SampleSet::empty)) return {};

    std::vector<Timing> timings;
    for (const SampleSet& set : sets_) {
      Timing& timing = timings.emplace_back(set.result(wanted));
      timing.dropped_records = dropped_records_;
      if (lost_samples_ == 0) continue;
      timing.warnings.push_back(
          detail::concat("CUPTI lost records, so ", lost_samples_, " runs were left out"));
    }
    return timings;
  }

 private:
  /// One sample of each workload, `count` times or else for the budget of each. Returns how many times.
  std::size_t take_rounds(std::optional<int> count, std::chrono::microseconds budget, std::size_t fewest) {
    const auto deadline = ScheduleClock::now() + budget * std::ssize(sets_);
    std::size_t rounds = 0;
    for (; count ? std::cmp_less(rounds, *count) : rounds < fewest || ScheduleClock::now() < deadline;
         ++rounds) {
      for (std::size_t workload = 0; workload < sets_.size(); ++workload) take(workload);
    }
    collect();
    return rounds;
  }

  void take(std::size_t workload) {
    if (pending_.size() == Sampler::kMaxBatch) collect();
    const auto start = ScheduleClock::now();
    sampler_->take(workload);
    pending_.push_back(workload);
    if (!options_->rest_after_sample) return;
    std::this_thread::sleep_for(std::min<ScheduleClock::duration>(
        kRestPerSample * (ScheduleClock::now() - start), std::chrono::seconds(1)));
  }

  void collect() {
    if (pending_.empty()) return;
    Sampler::Batch batch = sampler_->collect();
    dropped_records_ += batch.dropped_records;
    lost_samples_ += pending_.size() - batch.samples.size();
    for (std::size_t index = 0; index < batch.samples.size(); ++index) {
      sets_[pending_[index]].add(std::move(batch.samples[index]));
    }
    pending_.clear();
  }

  Sampler* sampler_;
  const TimerOptions* options_;
  double lowest_clock_mhz_;
  std::vector<SampleSet> sets_;
  /// The workload of each sample that has not been collected.
  std::vector<std::size_t> pending_;
  std::size_t dropped_records_ = 0;
  std::size_t lost_samples_ = 0;
};

}  // namespace

std::vector<Timing> run_schedule(Sampler& sampler, std::size_t workloads, const TimerOptions& options,
                                 double nominal_clock_mhz) {
  return Schedule(sampler, workloads, options, nominal_clock_mhz).run();
}

}  // namespace cukiln::timing
