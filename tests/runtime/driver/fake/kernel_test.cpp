#include <cukiln/ops/quant.hpp>
#include <thread>

#include "tests/runtime/driver/fake/fake_driver_test.hpp"

namespace cukiln::test {
namespace {

using KernelLaunch = FakeDriverTest;

TEST_F(KernelLaunch, PassesItsConfigurationToTheDriver) {
  Stream stream = stream_on(0);
  runtime.kernel(fill_kernel(), stream)
      .launch({.grid = {8, 2},
               .block = 64,
               .shared_bytes = 100000,
               .stream = stream,
               .cluster = 2,
               .pdl = true,
               .cooperative = true},
              out, 1.0F);
  ASSERT_EQ(driver.launches.size(), 1);
  const fake_cuda::Launch& launch = driver.launches[0];
  EXPECT_EQ(launch.symbol, "_Z4fillIfEvPT_S0_");
  EXPECT_EQ(std::tie(launch.config.gridDimX, launch.config.gridDimY, launch.config.gridDimZ),
            std::tuple(8, 2, 1));
  EXPECT_EQ(launch.config.blockDimX, 64);
  EXPECT_EQ(launch.config.sharedMemBytes, 100000);
  EXPECT_EQ(launch.config.hStream, stream);
  ASSERT_EQ(launch.attributes.size(), 3);
  EXPECT_EQ(launch.attributes[0].value.clusterDim.x, 2);
  EXPECT_EQ(launch.attributes[1].id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  EXPECT_EQ(launch.attributes[2].id, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
}

TEST_F(KernelLaunch, DropsDependentLaunchBeforeHopper) {
  Stream stream = stream_on(1);
  runtime.kernel(fill_kernel(), stream).launch({.stream = stream, .pdl = true}, out, 1.0F);
  EXPECT_TRUE(driver.launches.at(0).attributes.empty());
}

TEST_F(KernelLaunch, AsksOnlyForItsContextWhenWarm) {
  Stream stream = stream_on(0);
  const Kernel fill = runtime.kernel(fill_kernel(), stream);
  const int before = driver.calls;
  fill.launch({.stream = stream}, out, 1.0F);
  EXPECT_EQ(driver.calls - before, 2);
  EXPECT_EQ(driver.launches.size(), 1U);
}

TEST_F(KernelLaunch, ShowsBothSignaturesOnAMismatch) {
  const Kernel fill = runtime.kernel(fill_kernel(), stream_on(0));
  EXPECT_TRUE(fails_with([&] { fill.launch({}, out, 1.0); }, ErrorCode::signature_mismatch,
                         {"fill<float>(float*, float)", "2 (8, 4 bytes)", "2 (8, 8 bytes)"}));
  EXPECT_TRUE(fails_with([&] { fill.launch({}, out); }, ErrorCode::signature_mismatch, {"1 (8 bytes)"}));
  EXPECT_TRUE(driver.launches.empty());
}

TEST_F(KernelLaunch, SkipsAnEmptyGridAndRefusesAnImpossibleOne) {
  Stream stream = stream_on(0);
  const Kernel fill = runtime.kernel(fill_kernel(), stream);
  fill.launch({.grid = 0, .stream = stream}, out, 1.0F);
  for (const std::int64_t blocks : {std::int64_t{-1}, std::int64_t{1} << 32}) {
    EXPECT_TRUE(fails_with([&] { fill.launch({.grid = blocks, .stream = stream}, out, 1.0F); },
                           ErrorCode::invalid_argument, {std::to_string(blocks)}));
  }
  EXPECT_TRUE(fails_with([&] { fill.launch({.shared_bytes = 1 << 20, .stream = stream}, out, 1.0F); },
                         ErrorCode::driver_failed, {"fill<float>", "1048576 bytes"}));
  EXPECT_TRUE(driver.launches.empty());
  EXPECT_TRUE(fails_with([&] { Kernel().launch({}); }, ErrorCode::invalid_argument, {"empty"}));
}

using SeveralDevices = FakeDriverTest;

TEST_F(SeveralDevices, TheStreamPicksTheTargetAndNoOtherGetsAContext) {
  Stream stream = stream_on(1);
  const std::vector<int> before(driver.contexts_created, driver.contexts_created + 3);
  const Kernel fill = runtime.kernel(fill_kernel(), stream);
  fill.launch({.stream = stream}, out, 1.0F);
  EXPECT_EQ(fill.binary().target.name(), "sm_80");
  EXPECT_EQ(runtime.counters().compiles, 1);
  EXPECT_EQ(std::vector(driver.contexts_created, driver.contexts_created + 3), before);
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, nullptr);
}

TEST_F(SeveralDevices, AKernelGotWithoutAStreamRunsOnAnyOfThem) {
  const int contexts_on_first = driver.contexts_created[0];
  const Kernel fill = runtime.kernel(fill_kernel());
  for (const int device : {2, 1}) {
    fill.launch({.shared_bytes = 100000, .stream = stream_on(device)}, out, 1.0F);
    EXPECT_EQ(driver.launches.back().device, device);
  }
  EXPECT_EQ(driver.contexts_created[0], contexts_on_first);
}

TEST_F(SeveralDevices, AnOperationRunsWhereItsTensorsAre) {
  TensorView x(fake_cuda::region(0), DType::bf16, {1, 128});
  TensorView codes(fake_cuda::region(1), DType::e4m3, {1, 128});
  TensorView scales(fake_cuda::region(2), DType::f32, {1, 1});
  x.device = codes.device = scales.device = 1;
  CUcontext callers = fake_cuda::create_context(0);
  cuCtxSetCurrent(callers);
  quant::per_token_cast(runtime, nullptr, x, {}, codes, scales);
  EXPECT_EQ(driver.launches.at(0).device, 1);
  CUcontext current = nullptr;
  cuCtxGetCurrent(&current);
  EXPECT_EQ(current, callers);

  EXPECT_TRUE(fails_with([&] { quant::per_token_cast(runtime, stream_on(2), x, {}, codes, scales); },
                         ErrorCode::invalid_argument, {"stream", "GPU 1"}));
  scales.device = 2;
  EXPECT_TRUE(fails_with([&] { quant::per_token_cast(runtime, nullptr, x, {}, codes, scales); },
                         ErrorCode::invalid_argument, {"out_sf is on GPU 2"}));
}

using Contexts = FakeDriverTest;

TEST_F(Contexts, ARemadeContextIsLoadedAgainButNothingIsCompiled) {
  CUcontext context = fake_cuda::create_context(0);
  Stream stream = fake_cuda::create_stream(context);
  runtime.kernel(fill_kernel(), stream);
  runtime.kernel(fill_kernel(), stream);
  EXPECT_EQ(runtime.counters().loads, 1);
  fake_cuda::remake_context(context);
  runtime.kernel(fill_kernel(), stream);
  EXPECT_EQ(runtime.counters().loads, 2);
  EXPECT_EQ(runtime.counters().compiles, 1);
}

TEST_F(Contexts, ANewThreadLaunchesOnTheGpuThatTheKernelWasLoadedOn) {
  const Kernel fill = runtime.kernel(fill_kernel(), stream_on(2));
  std::thread([&] { fill.launch({}, out, 1.0F); }).join();
  EXPECT_EQ(driver.launches.at(0).device, 2);
}

TEST_F(Contexts, ManyThreadsShareOneLoadAndNothingUnloadsBeforeTheRuntime) {
  const int loaded = driver.libraries_loaded;
  const int unloaded = driver.libraries_unloaded;
  Stream stream = stream_on(0);
  {
    Runtime shared({.cache_dir = cache.path()});
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        shared.kernel(fill_kernel(), stream).launch({.stream = stream}, out, 1.0F);
        quant::per_token_cast(shared, stream, {fake_cuda::region(0), DType::bf16, {1, 128}}, {},
                              {fake_cuda::region(1), DType::e4m3, {1, 128}},
                              {fake_cuda::region(2), DType::f32, {1, 1}});
      });
    }
    threads.clear();
    EXPECT_EQ(driver.launches.size(), 16);
    EXPECT_EQ(driver.libraries_loaded - loaded, 2);
    EXPECT_EQ(driver.libraries_unloaded, unloaded);
  }
  EXPECT_EQ(driver.libraries_unloaded - unloaded, 2);
}

}  // namespace
}  // namespace cukiln::test
