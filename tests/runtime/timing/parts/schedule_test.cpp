#include "runtime/timing/schedule.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <utility>

#include <cukiln/testing/errors.hpp>

namespace cukiln::timing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr double kNominalMhz = 2000;

/// Run number n, counted from 1, takes n microseconds at full clock unless `alter` says otherwise.
class ScriptedSampler final : public Sampler {
 public:
  void take(std::size_t workload) override {
    order.push_back(workload);
    Sample& sample = batch_.samples.emplace_back(Sample{static_cast<double>(order.size()), kNominalMhz});
    if (alter) alter(sample);
  }
  Batch collect() override {
    largest_batch = std::max(largest_batch, batch_.samples.size());
    const Batch batch = std::exchange(batch_, {});
    return lost_batches-- > 0 ? Batch{.dropped_records = 5} : batch;
  }

  std::vector<Timing> run(std::size_t workloads, const TimerOptions& options) {
    return run_schedule(*this, workloads, options, kNominalMhz);
  }

  std::function<void(Sample&)> alter;
  int lost_batches = 0;
  std::vector<std::size_t> order;
  std::size_t largest_batch = 0;

 private:
  Batch batch_;
};

TEST(Statistics, MatchNumPy) {
  const Statistics statistics = summarize({9, 1, 4, 2});
  EXPECT_EQ(statistics.median_us, 3);
  EXPECT_EQ(statistics.mean_us, 4);
  EXPECT_DOUBLE_EQ(statistics.deviation_us, std::sqrt(9.5));
  EXPECT_EQ(statistics.min_us, 1);
  EXPECT_EQ(statistics.lower_quartile_us, 1.75);
  EXPECT_EQ(statistics.upper_quartile_us, 5.25);
  EXPECT_EQ(statistics.max_us, 9);
}

TEST(Statistics, TakeOneSampleButNotNoneOrNaN) {
  EXPECT_EQ(summarize({5}).upper_quartile_us, 5);
  EXPECT_TRUE(test::fails_with([] { summarize({}); }, ErrorCode::invalid_argument));
  EXPECT_TRUE(test::fails_with([] { summarize({1, std::nan("")}); }, ErrorCode::invalid_argument));
}

TEST(Schedule, InterleavesWorkloadsAndLeavesOutTheWarmUp) {
  ScriptedSampler sampler;
  const std::vector<Timing> timings = sampler.run(2, {.warmup_runs = 1, .samples = 2});
  EXPECT_THAT(sampler.order, ElementsAre(0, 1, 0, 1, 0, 1));
  EXPECT_THAT(timings.at(0).samples_us, ElementsAre(3, 5));
  EXPECT_THAT(timings.at(1).samples_us, ElementsAre(4, 6));
  EXPECT_THAT(timings[0].warnings, ElementsAre());
}

TEST(Schedule, AnEmptyBudgetStillGivesAMedian) {
  ScriptedSampler sampler;
  EXPECT_THAT(sampler.run(1, {.warmup_time = {}, .sample_time = {}}).at(0).samples_us, ElementsAre(2, 3, 4));
}

TEST(Schedule, CollectsLongRunsInBatches) {
  ScriptedSampler sampler;
  EXPECT_EQ(sampler.run(3, {.warmup_runs = 0, .samples = 500}).at(2).samples_us.size(), 500);
  EXPECT_EQ(sampler.largest_batch, Sampler::kMaxBatch);
}

TEST(Schedule, TakesAThrottledSampleAgain) {
  ScriptedSampler sampler;
  sampler.alter = [](Sample& sample) { sample.clock_mhz = sample.us == 2 ? 1000 : kNominalMhz; };
  const Timing timing = sampler.run(1, {.warmup_runs = 0, .samples = 3}).at(0);
  EXPECT_THAT(timing.samples_us, ElementsAre(1, 3, 4));
  EXPECT_EQ(timing.throttled_samples, 1);
}

TEST(Schedule, WarnsWhenTheGpuStaysThrottled) {
  ScriptedSampler sampler;
  sampler.alter = [](Sample& sample) { sample.clock_mhz = 1000; };
  const Timing timing = sampler.run(1, {.warmup_runs = 0, .samples = 3}).at(0);
  EXPECT_EQ(timing.samples_us.size(), 3);
  EXPECT_THAT(timing.warnings, ElementsAre(HasSubstr("3 of 3 samples ran below 1500 MHz")));
  EXPECT_THAT(sampler.run(1, {.samples = 3, .warmup_time = {}, .throttle_threshold = 0}).at(0).warnings,
              ElementsAre());
}

TEST(Schedule, CountsDroppedRecordsAndSamplesAgain) {
  ScriptedSampler sampler;
  sampler.lost_batches = 1;
  const Timing timing = sampler.run(1, {.warmup_runs = 0, .samples = 2}).at(0);
  EXPECT_THAT(timing.samples_us, ElementsAre(3, 4));
  EXPECT_EQ(timing.dropped_records, 5);
  EXPECT_THAT(timing.warnings, ElementsAre(HasSubstr("2 runs were left out")));
}

TEST(Schedule, GivesNoTimeWhenRecordsKeepGettingLost) {
  ScriptedSampler sampler;
  sampler.lost_batches = 100;
  EXPECT_TRUE(sampler.run(1, {.warmup_runs = 0, .samples = 2}).empty());
}

TEST(Schedule, NamesThePartsAndWarnsWhenTheyChange) {
  ScriptedSampler sampler;
  sampler.alter = [](Sample& sample) { sample.parts = {{sample.us == 3 ? "other" : "_Z4spinx", sample.us}}; };
  const Timing timing = sampler.run(1, {.warmup_runs = 0, .samples = 3}).at(0);
  EXPECT_EQ(timing.parts.at(0).name, "spin(long long)");
  EXPECT_EQ(timing.parts[0].median_us, 1.5);
  EXPECT_THAT(timing.warnings, ElementsAre(HasSubstr("did not all run the same")));
}

}  // namespace
}  // namespace cukiln::timing
