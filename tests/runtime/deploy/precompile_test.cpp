#include "tests/runtime/deploy/deploy_test.hpp"

namespace cukiln::test {
namespace {

class Precompile : public DeployTest {
 protected:
  const Manifest three = manifest_of(R"({"source": "add.cu", "kernel": ["add<1>", "add<2>", "add<3>"]})");
};

TEST_F(Precompile, ADryRunCompilesAndWritesNothing) {
  runtime.compile(add_kernel(2), hopper());
  const PrecompileReport report = precompile(runtime, three, {.bundle = bundle, .dry_run = true});
  EXPECT_EQ(std::tuple(report.compiled, report.cached, report.pending), std::tuple(0U, 1U, 2U));
  EXPECT_EQ(stored_entries(), 1);
  EXPECT_FALSE(std::filesystem::exists(bundle));
}

TEST_F(Precompile, GoesOnPastFailuresListsThemAllAndKeepsTheOldBundle) {
  dir.write("kernels.bundle", "cuKilnB\nthe old one");
  const Manifest manifest = manifest_of(
      R"({"source": "gone.cu", "kernel": "k"}, {"source": "add.cu", "kernel": ["no<1>", "add<1>", "no<2>"]})");
  const PrecompileReport report = precompile(runtime, manifest, {.bundle = bundle});
  EXPECT_EQ(report.compiled, 1U);
  ASSERT_EQ(report.failures.size(), 3U);
  EXPECT_EQ(report.failures[2].what, "no<2> for sm_90a");
  EXPECT_EQ(read_file(bundle), "cuKilnB\nthe old one");
}

TEST_F(Precompile, ResumesAfterItsCallerStopsIt) {
  const auto stop = [](const PrecompileProgress&) { throw Error(ErrorCode::cancelled, "stopped"); };
  EXPECT_TRUE(fails_with([&] { precompile(runtime, three, {.bundle = bundle, .on_progress = stop}); },
                         ErrorCode::cancelled));
  EXPECT_FALSE(std::filesystem::exists(bundle));
  EXPECT_GE(precompile(runtime, three).cached, 1U);
  EXPECT_EQ(runtime.counters().compiles, 3U);
}

TEST_F(Precompile, ShardsCoverTheManifestOnceCountingFromZeroOrOne) {
  for (const int first : {0, 1}) {
    std::vector<std::string> seen;
    const auto note = [&](const PrecompileProgress& one) {
      seen.push_back(one.variant.specialization.instantiation());
    };
    for (int shard = first; shard < first + 2; ++shard)
      precompile(runtime, three, {.dry_run = true, .shard = shard, .shards = 2, .on_progress = note});
    EXPECT_THAT(seen, ::testing::UnorderedElementsAre("add<1>", "add<2>", "add<3>"));
  }
  EXPECT_TRUE(fails_with([&] { precompile(runtime, three, {.shard = 3, .shards = 2}); },
                         ErrorCode::invalid_argument));
}

TEST_F(Precompile, ABundleDependsOnNeitherTheCacheNorTheJobs) {
  // The same key under another file's name.
  runtime.compile(add_kernel(2), hopper());
  precompile(runtime, three, {.bundle = bundle});
  Runtime other(with({.cache_dir = "", .on_miss = OnMiss::fail, .jobs = 1}));
  EXPECT_EQ(precompile(other, three, {.bundle = dir / "new folder/again.bundle"}).compiled, 3U);
  EXPECT_TRUE(read_file(bundle) == read_file(dir / "new folder/again.bundle"));
}

TEST_F(Precompile, StopsAtOnceWithoutNvrtcOrAPlaceForTheBundle) {
  EXPECT_TRUE(
      fails_with([&] { precompile(runtime, three, {.bundle = dir / "add.cu/x.bundle"}); }, ErrorCode::io));
  EXPECT_EQ(runtime.counters().compiles, 0U);
  Runtime lacking(server());
  EXPECT_TRUE(fails_with([&] { precompile(lacking, three); }, ErrorCode::nvrtc_missing));
}

}  // namespace
}  // namespace cukiln::test
