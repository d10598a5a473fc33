// The driver starts once in a process, so each case runs in a new one.
#include <cstdlib>
#include <cukiln/ops.hpp>

#include "tests/runtime/driver/fake/fake_driver_test.hpp"

namespace cukiln::test {
namespace {

class Startup : public ::testing::Test {
 protected:
  Startup() { ::testing::GTEST_FLAG(death_test_style) = "threadsafe"; }

  static void in_new_process(::testing::AssertionResult (*scenario)(fake_cuda::Driver&, Runtime&)) {
    const auto run = [scenario] {
      Runtime runtime({.cache_dir = ""});
      const ::testing::AssertionResult result = scenario(fake_cuda::driver(), runtime);
      std::fputs(result.message(), stderr);
      return result ? 0 : 1;
    };
    EXPECT_EXIT(std::exit(run()), ::testing::ExitedWithCode(0), "");
  }
};

TEST_F(Startup, CompilingForANamedTargetCallsNoDriver) {
  in_new_process([](fake_cuda::Driver& driver, Runtime& runtime) {
    ops::catalogue().operation_names();
    runtime.compile(fill_kernel(), Target::parse("sm_90a"));
    // Choosing among several NVRTCs may ask for the driver's version, which does not start CUDA.
    return ::testing::AssertionResult(driver.calls <= 1) << driver.calls << " calls";
  });
}

TEST_F(Startup, NoGpuIsItsOwnError) {
  in_new_process([](fake_cuda::Driver& driver, Runtime& runtime) {
    driver.init_status = CUDA_ERROR_NO_DEVICE;
    if (has_gpu()) return ::testing::AssertionFailure() << "has_gpu";
    return fails_with([&] { runtime.kernel(fill_kernel()); }, ErrorCode::no_gpu, {"CUDA_ERROR_NO_DEVICE"});
  });
}

TEST_F(Startup, TheStubLibraryIsNamed) {
  in_new_process([](fake_cuda::Driver& driver, Runtime& runtime) {
    driver.init_status = CUDA_ERROR_STUB_LIBRARY;
    return fails_with([&] { runtime.kernel(fill_kernel()); }, ErrorCode::no_gpu, {"stub"});
  });
}

TEST_F(Startup, AnOldDriverIsNamedWithTheVersionNeeded) {
  in_new_process([](fake_cuda::Driver& driver, Runtime& runtime) {
    driver.version = 11080;
    return fails_with([&] { runtime.kernel(fill_kernel()); }, ErrorCode::driver_too_old, {"11.8", "12.0"});
  });
}

TEST_F(Startup, ADriverOlderThanNvrtcGivesBothVersionsAndOneCompile) {
  if (Runtime().compiler_info().version < 13000) GTEST_SKIP() << "needs NVRTC 13";
  const ScopedEnv nvrtc("CUKILN_NVRTC", Runtime().compiler_info().path);
  in_new_process([](fake_cuda::Driver& driver, Runtime& runtime) {
    driver.version = 12080;
    const auto load = [&] { runtime.kernel(fill_kernel()); };
    if (!fails_with(load, ErrorCode::driver_too_old)) return ::testing::AssertionFailure() << "it loaded";
    const auto again = fails_with(load, ErrorCode::driver_too_old, {"NVRTC 13.", "12.8", "CUKILN_NVRTC"});
    return runtime.counters().compiles == 1 ? again : ::testing::AssertionFailure() << "compiled again";
  });
}

TEST_F(Startup, AKernelInAStaticOutlivesTheDriver) {
  in_new_process([](fake_cuda::Driver&, Runtime&) {
    static Runtime lasting({.cache_dir = ""});
    static const Kernel kernel = lasting.kernel(fill_kernel());
    std::atexit([] { fake_cuda::driver().shut_down = true; });
    return ::testing::AssertionResult(static_cast<bool>(kernel));
  });
}

}  // namespace
}  // namespace cukiln::test
