#include <gmock/gmock.h>

#include <cukiln/runtime.hpp>
#include <thread>

#include <cukiln/testing/errors.hpp>
#include "runtime/timing/tuner.hpp"
#include "testing/rigs/scratch.hpp"

namespace cukiln::timing {
namespace {

using test::fails_with;
using ::testing::HasSubstr;

DeviceInfo gpu_named(const char* name) { return {.target = Target::parse("sm_90a"), .name = name}; }

TuningRecord record_for(std::int64_t max_count, const char* tile) {
  return {"op", "H100", "sm_90a", {{"n", "8"}, {"dtype", "bf16"}}, max_count, {{"tile", tile}}, 12.5};
}

std::string tile_in(const std::string& path, std::int64_t count, const char* gpu = "H100") {
  const Tuning tuning = Tuning::read(path);
  const TuningRecord* record = tuning.find("op", {{"dtype", "bf16"}, {"n", "8"}}, count, gpu_named(gpu));
  return record != nullptr ? record->configuration.at(0).second : "none";
}

TEST(TuningFile, HoldsOneResultForEachClassAndGpu) {
  const test::ScratchDir folder;
  const std::string path = folder / "new/t.json";
  Tuning::store(path, record_for(128, "1"));
  Tuning::store(path, record_for(256, "2"));
  Tuning::store(path, record_for(100, "4"));
  EXPECT_EQ(tile_in(path, 64), "none");
  EXPECT_EQ(tile_in(path, 65), "4");
  EXPECT_EQ(tile_in(path, 256), "2");
  EXPECT_EQ(tile_in(path, 256, "H200"), "none");
}

TEST(TuningFile, VersionOneStaysReadableAsEditorsSaveIt) {
  const test::ScratchDir folder;
  const std::string path = folder.write(
      "t.json",
      "\xEF\xBB\xBF{\"format\": \"cukiln-tuning\", \"version\": 1,\r\n"
      R"("records": [{"op": "op", "gpu": "H100", "arch": "sm_90a", "shape": {"n": 8, "dtype": "bf16"},
                      "max_count": 4, "configuration": {"tile": 16}, "median_us": 1, "later": true}]})");
  EXPECT_EQ(tile_in(path, 3), "16");
  EXPECT_EQ(tile_in(folder.write("touched.json", ""), 3), "none");
}

TEST(TuningFile, OneThatIsDamagedOrNewerIsRefusedAndKept) {
  const test::ScratchDir folder;
  const std::pair<const char*, const char*> files[] = {
      {"{\n oops", "t.json:2:"},
      {"[]", "not a tuning file"},
      {R"({"format": "cukiln-tuning", "version": 2, "records": []})", "reads version 1"},
      {R"({"format": "cukiln-tuning", "version": 1, "records": [{"max_count": 3}]})",
       "records[0]: expected 'max_count'"},
      {R"({"format": "cukiln-tuning", "version": 1, "records": [{"max_count": 4}]})", "expected 'op'"}};
  for (const auto& [text, message] : files) {
    const std::string path = folder.write("t.json", text);
    EXPECT_TRUE(
        fails_with([&] { Tuning::store(path, record_for(1, "1")); }, ErrorCode::invalid_file, {message}));
    EXPECT_EQ(test::read_file(path), text);
  }
}

TEST(TuningFile, KeepsWhatOthersStoreMeanwhileAndFollowsALink) {
  const test::ScratchDir folder;
  std::filesystem::create_symlink(folder.write("real.json", ""), folder / "link.json");
  {
    std::vector<std::jthread> writers;
    writers.reserve(8);
    for (int bit = 0; bit < 8; ++bit) {
      writers.emplace_back([&, bit] { Tuning::store(folder / "link.json", record_for(1 << bit, "1")); });
    }
  }
  for (int bit = 0; bit < 8; ++bit) EXPECT_EQ(tile_in(folder / "real.json", 1 << bit), "1");
}

TEST(Tuner, DiscardsWhatSpillsOrIsWrongOrDoesNotCompile) {
  const Template source = Template::from_string(R"(
    template <int kLive> __global__ void __launch_bounds__(1024) keep(volatile float* x) {
      static_assert(kLive > 0);
      float live[kLive];
      #pragma unroll
      for (int i = 0; i < kLive; ++i) live[i] = x[i];
      #pragma unroll
      for (int i = 0; i < kLive; ++i) x[i] = live[kLive - 1 - i];
    })");
  const auto keeping = [&](int live) { return std::vector{source.specialize("keep", live)}; };
  const test::ScratchDir cache;
  Runtime runtime({.cache_dir = cache.path()});
  const std::vector<Trial> trials = screen(runtime, Target::parse("sm_90a"),
                                           {{.kernels = keeping(4), .check = [] { return ""; }},
                                            {.kernels = keeping(100)},
                                            {.kernels = keeping(100), .is_default = true},
                                            {.kernels = keeping(4), .check = [] { return "off by one"; }},
                                            {.kernels = keeping(0)}});
  EXPECT_EQ(trials.at(0).discarded, "");
  EXPECT_THAT(trials.at(1).discarded, HasSubstr("it spills"));
  EXPECT_EQ(trials.at(2).discarded, "");
  EXPECT_EQ(trials.at(3).discarded, "it is wrong: off by one");
  EXPECT_NE(trials.at(4).discarded, "");
}

TEST(Tuner, KeepsTheDefaultUnlessAnotherBeatsTheNoise) {
  const auto best_against = [](double rival_us) {
    std::vector<Trial> trials{{.discarded = "wrong"}, {}, {}};
    trials[1].timing.median_us = rival_us;
    trials[2].timing.median_us = 100;
    return choose({{}, {}, {.is_default = true}}, trials);
  };
  EXPECT_EQ(best_against(99), 2);
  EXPECT_EQ(best_against(97), 1);
}

}  // namespace
}  // namespace cukiln::timing
