#include "tests/runtime/support/runtime_test.hpp"

#include "testing/rigs/processes.hpp"

namespace cukiln::test {
namespace {

using Lookup = RuntimeTest;

TEST_F(Lookup, CompilesThenHitsMemoryThenAnotherRuntimeHitsTheDisk) {
  const BinaryPtr first = runtime.compile(add_kernel(1), hopper());
  EXPECT_EQ(first->origin, Origin::compiled);
  EXPECT_EQ(runtime.compile(add_kernel(1), hopper()), first);
  EXPECT_EQ(runtime.counters().memory_hits, 1U);

  Runtime other(with());
  const BinaryPtr again = other.compile(add_kernel(1), hopper());
  EXPECT_EQ(again->origin, Origin::disk);
  EXPECT_EQ(std::tie(again->key, again->symbol, again->cubin, again->log),
            std::tie(first->key, first->symbol, first->cubin, first->log));
  EXPECT_EQ(other.counters().compiles, 0U);
  EXPECT_EQ(stored_entries(), 1);
}

TEST_F(Lookup, IdenticalRequestsShareOneCompileEvenWithoutADisk) {
  Runtime diskless(with({.cache_dir = ""}));
  std::vector<std::future<BinaryPtr>> results(8);
  const auto future = diskless.compile_async(add_kernel(1), hopper());
  for (auto& result : results)
    result = std::async(std::launch::async, [&] { return diskless.compile(add_kernel(1), hopper()); });
  for (auto& result : results) EXPECT_EQ(result.get(), future.get());
  EXPECT_EQ(diskless.counters().compiles, 1U);
}

TEST_F(Lookup, RanksStartingTogetherCompileOnceAndGetTheSameBytes) {
  Shared<std::atomic<std::uint64_t>> compiles;
  const auto rank_compiles = [&](int rank) {
    Runtime own(with());
    dir.write(std::to_string(rank), own.compile(add_kernel(1), hopper())->cubin);
    *compiles += own.counters().compiles;
    return true;
  };
  ASSERT_EQ(run_together(32, rank_compiles), 32);
  EXPECT_EQ(*compiles, 1U);
  const std::string cubin = runtime.compile(add_kernel(1), hopper())->cubin;
  for (int rank = 0; rank < 32; ++rank) EXPECT_EQ(read_file(dir / std::to_string(rank)), cubin);
}

TEST_F(Lookup, BesideABlockedCompileOtherKeysResolveAndADeadlineHolds) {
  EXPECT_TRUE(fails_with([&] { runtime.compile(endless_kernel(), hopper(), std::chrono::milliseconds(50)); },
                         ErrorCode::timeout, {"add<0>", "50 ms"}));
  EXPECT_EQ(runtime.compile_async(add_kernel(1), hopper()).get()->origin, Origin::compiled);
}

TEST_F(Lookup, DestroyingTheRuntimeCancelsItsFutures) {
  const auto future = Runtime(with()).compile_async(endless_kernel(), hopper());
  EXPECT_TRUE(fails_with([&] { future.get(); }, ErrorCode::cancelled));
}

TEST_F(Lookup, AChildForkedDuringACompileWorks) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer allows no threads after such a fork";
#endif
  const auto blocked = runtime.compile_async(endless_kernel(), hopper());
  runtime.compile(add_kernel(1), hopper());
  Child child([&] {
    return runtime.compile(add_kernel(1), hopper())->origin == Origin::disk &&
           runtime.compile(add_kernel(2), hopper())->origin == Origin::compiled;
  });
  EXPECT_TRUE(child.succeeded());
  EXPECT_EQ(runtime.compile(add_kernel(3), hopper())->origin, Origin::compiled);
}

TEST_F(Lookup, AnUnusableCacheFolderCostsOneWarning) {
  Runtime homeless(with({.cache_dir = dir.write("file", "") + "/cache"}));
  EXPECT_FALSE(homeless.compile(add_kernel(1), hopper())->cubin.empty());
  const std::string warning = logged();
  EXPECT_THAT(warning, HasSubstr(dir / "file"));
  EXPECT_FALSE(homeless.compile(add_kernel(2), hopper())->cubin.empty());
  EXPECT_EQ(logged(), warning);
  EXPECT_GT(homeless.counters().disk_faults, 0U);
}

TEST_F(Lookup, TheLogSaysWhyItCompiles) {
  Runtime talkative(with({.log_level = LogLevel::info}));
  const auto compile = [&](const char* header) {
    const TemplateOptions options{.headers = {{"tile.h", header}}};
    talkative.compile(Template::from_string(std::string("#include \"tile.h\"\n") + add_source, options)
                          .specialize("add", 1),
                      hopper());
  };
  compile("// one");
  EXPECT_THAT(logged(), ::testing::Not(HasSubstr("tile.h")));
  compile("// two");
  EXPECT_THAT(logged(), HasSubstr("tile.h"));
}

}  // namespace
}  // namespace cukiln::test
