// Results of `cukiln tune` reach launches, precompiles and bundles.
#include <gmock/gmock.h>

#include <cukiln/deploy.hpp>
#include <cukiln/ops.hpp>
#include <cukiln/ops/quant.hpp>
#include <cukiln/tuning.hpp>

#include "tests/runtime/driver/fake/fake_driver_test.hpp"

namespace cukiln::test {
namespace {

class TunedCalls : public FakeDriverTest {
 protected:
  void store(const std::string& gpu, std::int64_t max_count, const char* threads) {
    const Settings shape{{"hidden", "128"}, {"dtype", "bf16"}, {"fmt", "e4m3"}, {"num_per_channels", "128"}};
    Tuning::store(tuning,
                  {"quant.per_token_cast", gpu, "sm_90a", shape, max_count, {{"block_threads", threads}}});
  }

  unsigned threads_for(Runtime& of, std::int64_t rows) {
    quant::per_token_cast(of, stream, {fake_cuda::region(0), DType::bf16, {rows, 128}}, {},
                          {fake_cuda::region(1), DType::e4m3, {rows, 128}},
                          {fake_cuda::region(2), DType::f32, {rows, 1}});
    return driver.launches.back().config.blockDimX;
  }

  Stream stream = stream_on(0);
  ScratchDir folder;
  std::string tuning = folder / "tuning.json";
};

TEST_F(TunedCalls, UseTheResultOfTheirClassAndGpuAndPassOverAStaleOne) {
  store(devices()[0].name, 64, "512");
  store("Another model", 128, "512");
  store(devices()[0].name, 256, "77");
  std::string log;
  Runtime tuned({.cache_dir = cache.path(),
                 .tuning = tuning,
                 .log_sink = [&](LogLevel, std::string_view line) { log += line; }});
  const unsigned untuned = threads_for(runtime, 40);
  ASSERT_NE(untuned, 512);
  EXPECT_EQ(threads_for(tuned, 40), 512);
  for (const std::int64_t rows : {32, 100, 200}) EXPECT_EQ(threads_for(tuned, rows), untuned) << rows;
  EXPECT_THAT(log, ::testing::HasSubstr("is stale"));
}

TEST_F(TunedCalls, AreServedFromABundleOfARecordedManifestWithNoCompile) {
  store(devices()[0].name, 64, "512");
  {
    Runtime recording({.cache_dir = cache.path(), .record = folder / "seen.json", .tuning = tuning});
    threads_for(recording, 40);
  }
  Runtime building({.cache_dir = cache.path(), .tuning = tuning});
  const Manifest manifest = read_manifest(building, folder / "seen.json", {&ops::catalogue()});
  ASSERT_TRUE(precompile(building, manifest, {.bundle = folder / "kernels.bundle"}).failures.empty());

  Runtime serving({.cache_dir = folder / "empty",
                   .bundles = {{folder / "kernels.bundle"}},
                   .on_miss = OnMiss::fail,
                   .tuning = tuning});
  EXPECT_TRUE(preload(serving, folder / "kernels.bundle", {&ops::catalogue()}).stale.empty());
  EXPECT_EQ(threads_for(serving, 40), 512);
  EXPECT_NE(threads_for(serving, 4000), 512);
}

TEST_F(TunedCalls, FailWhenTheFileIsMissing) {
  Runtime tuned({.cache_dir = cache.path(), .tuning = tuning});
  EXPECT_TRUE(fails_with([&] { threads_for(tuned, 1); }, ErrorCode::io, {"tuning.json"}));
}

}  // namespace
}  // namespace cukiln::test
