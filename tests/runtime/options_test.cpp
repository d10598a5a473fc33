#include "runtime/options.hpp"

#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

TEST(Options, ComeFromTheEnvironment) {
  const ScopedEnv variables[] = {{"CUKILN_CACHE_DIR", "relative"},
                                 {"CUKILN_CACHE_MAX_SIZE", "2G"},
                                 {"CUKILN_BUNDLES", "/a::/b c"},
                                 {"CUKILN_ON_MISS", "Fail"},
                                 {"CUKILN_JOBS", "3"},
                                 {"CUKILN_COMPILER", "in-process"},
                                 {"CUKILN_COMPILE_TIMEOUT", "0.5"},
                                 {"CUKILN_LOCK_TIMEOUT", "0"},
                                 {"CUKILN_DEBUG", "lineinfo"},
                                 {"CUKILN_LOG", "debug"}};
  const RuntimeOptions options = with_defaults({});
  EXPECT_EQ(options.cache_dir, (std::filesystem::current_path() / "relative").string());
  EXPECT_EQ(options.cache_max_bytes, 2'000'000'000U);
  EXPECT_EQ(options.bundles, (std::vector<std::string>{"/a", "/b c"}));
  EXPECT_EQ(options.on_miss, OnMiss::fail);
  EXPECT_EQ(options.jobs, 3);
  EXPECT_EQ(options.compiler, CompilerMode::in_process);
  EXPECT_EQ(options.compile_timeout, std::chrono::milliseconds(500));
  EXPECT_EQ(options.lock_timeout, std::chrono::milliseconds(0));
  EXPECT_EQ(options.debug, DebugInfo::lineinfo);
  EXPECT_EQ(options.log_level, LogLevel::debug);
}

TEST(Options, AGivenOneWinsAndAnEmptyVariableIsUnset) {
  const ScopedEnv variables[] = {
      {"CUKILN_ON_MISS", "nonsense"}, {"CUKILN_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/xdg"}};
  const RuntimeOptions options = with_defaults({.on_miss = OnMiss::warn});
  EXPECT_EQ(options.on_miss, OnMiss::warn);
  EXPECT_EQ(options.cache_dir, "/xdg/cukiln");
}

TEST(Options, ABadValueNamesItsVariable) {
  const std::pair<const char*, const char*> cases[] = {
      {"CUKILN_ON_MISS", "never"},       {"CUKILN_JOBS", "0"},           {"CUKILN_JOBS", "two"},
      {"CUKILN_COMPILE_TIMEOUT", "0"},   {"CUKILN_LOCK_TIMEOUT", "nan"}, {"CUKILN_LOCK_TIMEOUT", "-1"},
      {"CUKILN_CACHE_MAX_SIZE", "much"}, {"CUKILN_COMPILER", "nvcc"},    {"CUKILN_LOG", "loud"}};
  for (const auto& [name, value] : cases) {
    const ScopedEnv variable(name, value);
    EXPECT_TRUE(fails_with([] { with_defaults({}); }, ErrorCode::invalid_argument, {name}))
        << name << '=' << value;
  }
}

}  // namespace
}  // namespace cukiln::test
