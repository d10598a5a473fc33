// The host's side of faults and of green contexts. A function stands in for the kernel that reports.
#include <gmock/gmock.h>

#include <cukiln/deploy.hpp>
#include <cukiln/ops.hpp>
#include <cukiln/ops/quant.hpp>

#include "testing/rigs/processes.hpp"
#include "tests/runtime/driver/fake/fake_driver_test.hpp"

namespace cukiln::test {
namespace {

void report_as_a_kernel(const FaultSink& sink, FaultCause cause = FaultCause::bad_index) {
  auto* const words = static_cast<std::uint64_t*>(sink.words);
  std::atomic_ref(words[0]).store(sink.tag | static_cast<unsigned>(cause));
  std::atomic_ref(*reinterpret_cast<std::uint64_t*>(words[2])).store(1);
}

class DeviceFaults : public FakeDriverTest {
 protected:
  static void cast_on(Runtime& chosen, Stream on) {
    quant::per_token_cast(chosen, on, {fake_cuda::region(0), DType::bf16, {1, 128}}, {},
                          {fake_cuda::region(1), DType::e4m3, {1, 128}},
                          {fake_cuda::region(2), DType::f32, {1, 1}});
  }

  Stream stream = stream_on(0);
};

TEST_F(DeviceFaults, TheNextCallOnThatStreamRaisesOnceAndLaunchesNothing) {
  const FaultSink sink = detail::fault_sink(runtime, stream, "some.operation");
  report_as_a_kernel(sink, FaultCause::over_capacity);
  cast_on(runtime, stream_on(0));
  EXPECT_TRUE(fails_with([&] { cast_on(runtime, stream); }, ErrorCode::device_fault,
                         {"some.operation", "more tokens"}));
  EXPECT_EQ(driver.launches.size(), 1);
  // The same kernel, still running.
  report_as_a_kernel(sink);
  cast_on(runtime, stream);
  report_as_a_kernel(detail::fault_sink(runtime, stream, "a.later_one"));
  EXPECT_TRUE(fails_with([&] { cast_on(runtime, stream); }, ErrorCode::device_fault, {"a.later_one"}));
}

TEST_F(DeviceFaults, NothingRaisesDuringACaptureAndEachReplayCounts) {
  report_as_a_kernel(detail::fault_sink(runtime, stream, "before"));
  fake_cuda::set_capture(stream, 7);
  cast_on(runtime, stream);
  const FaultSink captured = detail::fault_sink(runtime, stream, "captured");
  fake_cuda::set_capture(stream, 0);
  EXPECT_TRUE(fails_with([&] { cast_on(runtime, stream); }, ErrorCode::device_fault, {"before"}));
  for (int replay = 0; replay < 2; ++replay) {
    report_as_a_kernel(captured);
    const std::vector<Fault> faults = runtime.take_faults();
    ASSERT_EQ(faults.size(), 1);
    EXPECT_TRUE(faults[0].is_from_replay && faults[0].operation == "captured");
    EXPECT_TRUE(runtime.take_faults().empty());
  }
}

TEST_F(DeviceFaults, OneThatNobodyCollectsIsLoggedOnceAndTheLoggingModeNeverThrows) {
  std::atomic<int> lines = 0;
  {
    Runtime engine({.cache_dir = cache.path(),
                    .log_sink = [&](LogLevel, std::string_view line) { lines += line.starts_with("lost"); },
                    .on_fault = OnFault::log});
    report_as_a_kernel(detail::fault_sink(engine, stream, "lost"));
    cast_on(engine, stream);
    EXPECT_TRUE(eventually([&] { return lines == 1; }));
    EXPECT_EQ(engine.take_faults().size(), 1);
    report_as_a_kernel(detail::fault_sink(engine, stream, "lost.at_the_end"));
  }
  EXPECT_EQ(lines, 2);
}

using GreenContexts = FakeDriverTest;

TEST_F(GreenContexts, GiveTheSmCountAndRunWhatThePrimaryContextHasLoaded) {
  Stream green = fake_cuda::create_green_stream(16);
  const DeviceScope scope(0);
  EXPECT_EQ(ops::sm_budget(runtime, green), 16);
  EXPECT_EQ(ops::sm_budget(runtime), 100);
  runtime.kernel(fill_kernel());
  freeze(runtime, {.forbid_loads = true});
  runtime.kernel(fill_kernel(), green).launch({.stream = green}, out, 1.0F);
  EXPECT_EQ(runtime.counters().loads, 1);
  EXPECT_TRUE(fails_with([&] { runtime.kernel(fill_kernel(), stream_on(0)); }, ErrorCode::frozen));
}

}  // namespace
}  // namespace cukiln::test
