#include "runtime/timing/activity.hpp"

#include <gtest/gtest.h>

#include "runtime/timing/cupti_records.hpp"
#if __has_include(<cupti_activity.h>)
#include <cupti_activity.h>
#endif

namespace cukiln::timing {
namespace {

Activity probe_at(std::uint64_t start) { return {"_Z18cukiln_timer_probeP7Readingm", start, start + 5}; }

/// The records of one sample that starts at `at`: the flush, two probes, the work and the last probe.
void add_call(std::vector<Activity>& records, std::uint64_t at, const std::vector<Activity>& work) {
  records.insert(records.end(), {{"fill of 100 bytes", at, at + 40}, probe_at(at + 50), probe_at(at + 60)});
  for (const Activity& part : work)
    records.push_back({part.name, at + 100 + part.start, at + 100 + part.end, part.device});
  records.push_back(probe_at(at + 900));
}

TEST(Attribution, LeavesOutTheFlushAndTheProbes) {
  std::vector<Activity> records;
  add_call(records, 1000, {{"a", 0, 30}});
  add_call(records, 2000, {{"b", 0, 70}});
  const auto calls = split_into_calls(records, 2);
  ASSERT_TRUE(calls);
  ASSERT_EQ(calls->at(0).work.size(), 1);
  EXPECT_EQ(calls->at(0).span(), 30);
  EXPECT_EQ(calls->at(1).work.at(0).name, "b");
  EXPECT_EQ(calls->at(1).span(), 70);
}

TEST(Attribution, CountsOverlapOnceAndGapsInFull) {
  std::vector<Activity> records;
  add_call(records, 1000, {{"long", 0, 100}, {"inside", 10, 20}});
  add_call(records, 2000, {{"first", 0, 10}, {"after a gap", 90, 120}});
  const auto calls = split_into_calls(records, 2).value();
  EXPECT_EQ(calls[0].span(), 100);
  EXPECT_EQ(calls[1].span(), 120);
}

TEST(Attribution, TakesRecordsInAnyOrder) {
  std::vector<Activity> records;
  add_call(records, 1000, {{"a", 0, 30}, {"b", 40, 50}});
  const auto calls = split_into_calls({records.rbegin(), records.rend()}, 1).value();
  EXPECT_EQ(calls[0].work.at(0).name, "a");
  EXPECT_EQ(calls[0].span(), 50);
}

TEST(Attribution, IgnoresOtherGpus) {
  std::vector<Activity> records;
  add_call(records, 1000, {{"here", 0, 30}, {"elsewhere", 0, 500, 1}});
  EXPECT_EQ(split_into_calls(records, 1).value()[0].span(), 30);
}

TEST(Attribution, GivesNothingWhenARecordIsMissingOrIncomplete) {
  std::vector<Activity> records;
  add_call(records, 1000, {{"a", 0, 30}});
  EXPECT_FALSE(split_into_calls({}, 1));
  EXPECT_FALSE(split_into_calls(records, 2));
  EXPECT_FALSE(split_into_calls({records.begin(), records.end() - 1}, 1));
  records.push_back({"unfinished", 0, 0});
  EXPECT_FALSE(split_into_calls(records, 1));
}

TEST(CuptiClock, IsRescaledOnlyWhenItDoesNotCountNanoseconds) {
  EXPECT_EQ(nanoseconds_per_unit(1'000'000, 1'003'000), 1);
  EXPECT_DOUBLE_EQ(nanoseconds_per_unit(2'500'000, 1'000'000), 0.4);
}

TEST(CuptiRecords, AreReadAsTheHeadersLayThemOut) {
#if __has_include(<cupti_activity.h>)
  CUpti_ActivityKernel9 kernel{
      .kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .start = 1, .end = 2, .deviceId = 3, .name = "k"};
  CUpti_ActivityMemcpy5 copy{
      .kind = CUPTI_ACTIVITY_KIND_MEMCPY, .bytes = 8, .start = 1, .end = 2, .deviceId = 3};
  CUpti_ActivityMemcpyPtoP4 peer{
      .kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = 9, .start = 1, .end = 2, .deviceId = 3};
  CUpti_ActivityMemset4 fill{
      .kind = CUPTI_ACTIVITY_KIND_MEMSET, .bytes = 7, .start = 1, .end = 2, .deviceId = 3};
  const std::pair<const void*, const char*> records[] = {
      {&kernel, "k"}, {&copy, "copy of 8 bytes"}, {&peer, "copy of 9 bytes"}, {&fill, "fill of 7 bytes"}};
  for (const auto& [record, name] : records) {
    const Activity activity = read_record(record).value();
    EXPECT_EQ(std::tie(activity.name, activity.start, activity.end, activity.device),
              std::tuple(name, 1U, 2U, 3U));
  }
  const CUpti_ActivityAPI other{.kind = CUPTI_ACTIVITY_KIND_DRIVER};
  EXPECT_FALSE(read_record(&other));
#else
  GTEST_SKIP() << "CUPTI's headers are not installed";
#endif
}

}  // namespace
}  // namespace cukiln::timing
