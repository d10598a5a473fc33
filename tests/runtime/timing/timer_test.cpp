#include <gmock/gmock.h>
#include <malloc.h>

#include <cukiln/testing/gtest.hpp>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/known_kernels.hpp"

namespace cukiln::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr TimerOptions kByCupti{.warmup_runs = 2, .samples = 15};
constexpr TimerOptions kByReplay{.use_graph = true, .warmup_runs = 2, .samples = 15};
constexpr TimerOptions kByEvents{.use_cupti = false, .warmup_runs = 2, .samples = 15};
constexpr TimerOptions kByGraph{.use_cupti = false, .use_graph = true, .warmup_runs = 2, .samples = 15};

/// The lower quartile, since another process on the GPU can only add to a sample.
double quiet_us(const Timing& timing) { return timing.lower_quartile_us; }

class TimerGpu : public testing::GpuTest {
 protected:
  void SetUp() override {
    CUKILN_SKIP_WITHOUT_GPU();
    timer_ = std::make_unique<Timer>(runtime_);
    spinner_ = std::make_unique<Spinner>(runtime_);
  }

  void expect_events_with_a_warning() {
    const Timing timing = timer_->time(spinner_->by_driver_api(100), kByCupti);
    EXPECT_EQ(timing.method, TimingMethod::events);
    EXPECT_THAT(timing.warnings, ElementsAre(HasSubstr("another profiler holds CUPTI")));
    EXPECT_NEAR(quiet_us(timing), 105, 10);
  }

  Runtime runtime_;
  std::unique_ptr<Timer> timer_;
  std::unique_ptr<Spinner> spinner_;
};

TEST(Timer, SaysWhenThereIsNoGpu) {
  if (has_gpu()) GTEST_SKIP() << "there is a GPU";
  const Runtime runtime;
  EXPECT_TRUE(fails_with([&] { const Timer timer(runtime); }, ErrorCode::no_gpu));
}

TEST_F(TimerGpu, SeesEveryLaunchRoute) {
  std::vector<Workload> routes{spinner_->by_driver_api(100), spinner_->by_graph(100)};
  if (spinner_->has_runtime_api()) routes.push_back(spinner_->by_runtime_api(100));
  for (const Timing& timing : timer_->time_interleaved(routes, kByCupti)) {
    EXPECT_EQ(timing.method, TimingMethod::cupti);
    EXPECT_NEAR(quiet_us(timing), 100, 5);
    EXPECT_EQ(timing.samples_us.size(), 15);
  }
  if (!spinner_->has_runtime_api())
    GTEST_SKIP() << "no CUDA runtime of 12.8 or later; the other routes passed";
}

TEST_F(TimerGpu, NamesTheMethodThatItUsed) {
  for (const auto& [options, method] :
       {std::pair(kByReplay, TimingMethod::cupti), std::pair(kByEvents, TimingMethod::events),
        std::pair(kByGraph, TimingMethod::graph)}) {
    const Timing timing = timer_->time(spinner_->by_driver_api(100), options);
    EXPECT_EQ(timing.method, method);
    EXPECT_NEAR(quiet_us(timing), 104, 5) << name_of(method);
    EXPECT_GT(timing.sm_clock_mhz, 100);
  }
}

TEST_F(TimerGpu, SpansKernelsAndFillsAndNamesThem) {
  const DeviceBuffer buffer(4096);
  const Timing timing = timer_->time(
      [&](Stream stream) {
        spinner_->by_driver_api(50).run(stream);
        fill_async(buffer.data(), 1, buffer.size(), stream);
        spinner_->by_driver_api(20).run(stream);
      },
      kByCupti);
  ASSERT_EQ(timing.parts.size(), 3);
  EXPECT_THAT(timing.parts[0].name, HasSubstr("spin("));
  EXPECT_EQ(timing.parts[1].name, "fill of 4096 bytes");
  EXPECT_NEAR(timing.parts[2].median_us, 20, 3);
  EXPECT_NEAR(quiet_us(timing), 80, 10);
}

TEST_F(TimerGpu, L2IsColdAtAnyCountOfCallsPerGraph) {
  constexpr int kCount = (1 << 20) / sizeof(int);
  DeviceBuffer zeros(1 << 20);
  zeros.fill(0);
  const DeviceBuffer other(2 * device_of().l2_bytes);
  const Kernel read = runtime_.kernel(known_kernel("read_zeros"));
  Workload workload{
      [&](Stream stream) { read.launch({.grid = 8, .block = 256, .stream = stream}, zeros.data(), kCount); }};
  Workload flushed = workload;
  flushed.reset = [&](Stream stream) { fill_async(other.data(), 0, other.size(), stream); };
  TimerOptions warm = kByGraph;
  warm.l2 = L2State::warm;
  const double flushed_us = quiet_us(timer_->time(flushed, warm));
  ASSERT_LT(quiet_us(timer_->time(workload, warm)), 0.8 * flushed_us)
      << "this kernel cannot tell warm from cold";

  for (TimerOptions options : {kByCupti, kByReplay, kByEvents, kByGraph}) {
    for (const int calls : {1, 50}) {
      options.calls_per_graph = calls;
      EXPECT_NEAR(quiet_us(timer_->time(workload, options)), flushed_us, 0.1 * flushed_us) << calls;
    }
  }
  const TimerOptions by_reading{.l2 = L2State::read, .warmup_runs = 2, .samples = 15};
  EXPECT_GT(quiet_us(timer_->time(workload, by_reading)), 0.8 * flushed_us);
}

TEST_F(TimerGpu, RestoresStateBeforeEachCallAndAtTheEnd) {
  const Kernel count_up = runtime_.kernel(known_kernel("count_up"));
  for (const TimerOptions& options : {kByCupti, kByReplay, kByEvents, kByGraph}) {
    const DeviceBuffer counter(std::vector<int>{7});
    const DeviceBuffer highest(std::vector<int>{0});
    timer_->time({[&](Stream stream) { count_up.launch({.stream = stream}, counter.data(), highest.data()); },
                  {{counter.data(), counter.size()}}},
                 options);
    EXPECT_THAT(highest.to_vector<int>(), ElementsAre(8));
    EXPECT_THAT(counter.to_vector<int>(), ElementsAre(7));
  }
}

TEST_F(TimerGpu, FallsBackWhileAnotherProfilerIsSubscribed) {
  void* cupti = open_toolkit_library("libcupti");
  void* subscriber = nullptr;
  void (*ignore)(void*, int, unsigned, const void*) = [](void*, int, unsigned, const void*) {};
  if (call_library(cupti, "cuptiSubscribe", &subscriber, ignore, nullptr) != 0) GTEST_SKIP() << "no CUPTI";
  expect_events_with_a_warning();
  call_library(cupti, "cuptiUnsubscribe", subscriber);
  EXPECT_EQ(timer_->time(spinner_->by_driver_api(10), kByCupti).method, TimingMethod::cupti);
}

TEST_F(TimerGpu, FallsBackWhileAnotherProfilerTraces) {
  constexpr int kConcurrentKernels = 10;
  void* cupti = open_toolkit_library("libcupti");
  if (call_library(cupti, "cuptiActivityEnable", kConcurrentKernels) != 0) GTEST_SKIP() << "no CUPTI";
  expect_events_with_a_warning();
  call_library(cupti, "cuptiActivityDisable", kConcurrentKernels);
}

TEST_F(TimerGpu, RefusesACallWithNoGpuWorkAndStaysUsable) {
  EXPECT_TRUE(fails_with([&] { timer_->time([](Stream) {}, kByCupti); }, ErrorCode::invalid_argument,
                         {"ran nothing"}));
  int calls = 0;
  const auto throws_late = [&](Stream stream) {
    spinner_->by_driver_api(10).run(stream);
    if (++calls == 3) throw Error(ErrorCode::cancelled, "the third call");
  };
  EXPECT_TRUE(fails_with([&] { timer_->time(throws_late, kByCupti); }, ErrorCode::cancelled));
  EXPECT_NEAR(quiet_us(timer_->time(spinner_->by_driver_api(100), kByCupti)), 100, 5);
}

TEST_F(TimerGpu, TimesACallThatWaitsForTheGpu) {
  const Timing timing = timer_->time(
      [&](Stream stream) {
        spinner_->by_driver_api(100).run(stream);
        synchronize(stream);
      },
      kByCupti);
  EXPECT_NEAR(quiet_us(timing), 100, 5);
}

TEST_F(TimerGpu, TimingAGraphLeavesNoMemoryBehind) {
  const auto heap_after_timing = [&] {
    timer_->time(spinner_->by_driver_api(1), {.use_graph = true, .warmup_runs = 0, .samples = 1000});
    return static_cast<double>(::mallinfo2().uordblks);
  };
  heap_after_timing();
  const double before = heap_after_timing();
  // CUPTI's leak takes 32 bytes for each of a sample's three probes.
  EXPECT_LT(heap_after_timing() - before, 32'000);
}

TEST_F(TimerGpu, RefusesCountsThatMakeNoSense) {
  const Workload spin = spinner_->by_driver_api(1);
  EXPECT_TRUE(
      fails_with([&] { timer_->time(spin, {.samples = 0}); }, ErrorCode::invalid_argument, {"sample count"}));
  EXPECT_TRUE(fails_with([&] { timer_->time(Workload{}); }, ErrorCode::invalid_argument, {"nothing to run"}));
}

TEST_F(TimerGpu, ACopyTakesLongerWithMoreTraffic) {
  const double small_us = quiet_us(timer_->time_copy(std::size_t{1} << 27, kByCupti));
  EXPECT_NEAR(quiet_us(timer_->time_copy(std::size_t{1} << 29, kByCupti)) / small_us, 4, 1);
  EXPECT_GT(timer_->time_copy(1, kByCupti).median_us, 0);
}

}  // namespace
}  // namespace cukiln::test
