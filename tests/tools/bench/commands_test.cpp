// `cukiln bench` and `cukiln tune` as a user runs them.
#include <cukiln/testing/gtest.hpp>

#include "tests/tools/bench/support.hpp"
#include "tools/bench/measure.hpp"
#include "tools/bench/result_files.hpp"
#include "tools/bench/tune_case.hpp"

namespace cukiln::bench {
namespace {

using detail::concat;

constexpr const char* kCast = " -R quant.per_token_cast --num_tokens 300 --hidden 1024 -n 5 -d 1 ";

Implementation shipped_then(Runtime& runtime, const kit::Call& call, const char* tensor,
                            std::ptrdiff_t offset) {
  char* spoiled = static_cast<char*>(call.list(call.operation().tensor(tensor).index)[0].data) + offset;
  return {[&runtime, own = call, spoiled](Stream stream) mutable {
    kit::run(runtime, stream, own);
    fill_async(spoiled, 0x55, 4, stream);
  }};
}

const Backend kWrong(
    "quant.per_token_cast", "wrong",
    +[](Runtime& runtime, const kit::Call& call) { return shipped_then(runtime, call, "out", 0); });
const Backend kOverrun(
    "quant.per_token_cast", "overrun",
    +[](Runtime& runtime, const kit::Call& call) { return shipped_then(runtime, call, "out", -4); });
const Backend kClobber(
    "quant.per_token_cast", "clobber",
    +[](Runtime& runtime, const kit::Call& call) { return shipped_then(runtime, call, "x", 0); });
const Backend kAbsent(
    "quant.per_token_cast", "absent", +[](Runtime&, const kit::Call&) -> Implementation {
      throw Error(ErrorCode::unsupported_target, "not installed");
    });

TEST(BenchCommand, WithoutAGpuSaysSoAndTouchesNoFile) {
  const test::ScratchDir folder;
  folder.write("r.csv", "earlier rows");
  for (const char* command : {"bench --output_path r.csv", "tune -o t.json"}) {
    const ToolRun run = run_in(folder, concat("CUDA_VISIBLE_DEVICES= cukiln ", command, kCast));
    EXPECT_EQ(run.status, 1);
    EXPECT_EQ(run.out, "");
    EXPECT_THAT(run.err, HasSubstr("GPU"));
  }
  EXPECT_EQ(test::read_file(folder / "r.csv"), "earlier rows");
  EXPECT_FALSE(std::filesystem::exists(folder / "t.json"));
}

TEST(BenchCommand, WrongUsageIsStatusTwo) {
  const test::ScratchDir folder;
  folder.write("list", kCast);
  for (const char* line : {"bench", "bench -R quant.per_token_cast --nope", "tune -R quant.per_token_cast",
                           "bench --testlist list --output_path ./list"}) {
    EXPECT_EQ(run_in(folder, concat("cukiln ", line)).status, 2) << line;
  }
  EXPECT_THAT(run_in(folder, "cukiln bench --json").out, HasSubstr(R"("code": "invalid_argument")"));
  EXPECT_THAT(run_in(folder, "cukiln bench --help").out, HasSubstr("--testlist"));
}

TEST(BenchCommand, CompilesAListAheadWithNoGpu) {
  const test::ScratchDir folder;
  folder.write("list", concat(kCast, "--block_threads 128 256\n", kCast, "--num_per_channels 7\n"));
  const ToolRun run =
      run_in(folder, "CUKILN_CACHE_DIR=cache cukiln bench --testlist list --compile_only --arch sm_90a");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr("[ERROR] list:2: "));
  EXPECT_THAT(run.out, HasSubstr("2 kernels ready, 1 failed"));
}

TEST(TuneCommand, LeavesAFileOfAnotherKindAlone) {
  const test::ScratchDir folder;
  folder.write("manifest.json", R"({"kernels": []})");
  const ToolRun run = run_in(folder, concat("cukiln tune -o manifest.json", kCast));
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("not a tuning file"));
  EXPECT_EQ(test::read_file(folder / "manifest.json"), R"({"kernels": []})");
}

class BenchGpu : public testing::GpuTest {
 protected:
  std::vector<Row> measured(const std::string& flags) {
    const std::vector<Case> cases = cases_of(kCast + flags);
    Timer timer(runtime);
    return measure(runtime, timer, cases.at(0), *InputQueue(runtime, device_of(), cases).next());
  }

  Runtime runtime;
  test::ScratchDir folder;
};

TEST_F(BenchGpu, TheCheckCatchesEachFaultAndSparesTheRest) {
  const std::vector<Row> rows = measured("--refcheck --backends wrong overrun clobber absent");
  EXPECT_THAT(rows.at(0).message, HasSubstr("out: "));
  EXPECT_THAT(rows.at(1).message, HasSubstr("written outside out"));
  EXPECT_THAT(rows.at(2).message, HasSubstr("x: "));
  EXPECT_EQ(rows.at(3).status, "skipped");
  EXPECT_TRUE(std::ranges::none_of(rows, &Row::is_timed));

  for (const Row& row : measured("--refcheck --backends overrun clobber cukiln cukiln:block_threads=128")) {
    EXPECT_EQ(row.check, row.backend.starts_with("cukiln") ? "passed" : "failed")
        << row.backend << row.message;
    EXPECT_EQ(row.is_timed(), row.check == "passed");
  }
}

TEST_F(BenchGpu, AMismatchIsTimedOnRequestAndStaysOnRecord) {
  const std::vector<Row> rows = measured("--refcheck --allow_output_mismatch --backends wrong reference");
  EXPECT_TRUE(rows.at(0).is_timed());
  EXPECT_EQ(rows[0].check, "failed");
  EXPECT_EQ(rows.at(1).method, "host");
}

TEST_F(BenchGpu, AProfileLaunchesAndTimesNothing) {
  const Row row = measured("--profile --refcheck").at(0);
  EXPECT_EQ(row.check, "passed");
  EXPECT_FALSE(row.is_timed());
}

TEST_F(BenchGpu, AListGoesOnAfterBadLinesAndItsStatusTells) {
  folder.write("list", concat("-R nothing\n-R quant.per_token_cast --num_tokens 1000000000\n", kCast,
                              "--use_cuda_events false true\n"));
  const ToolRun run = run_in(folder, "cukiln bench --testlist list --refcheck --json --output_path r.csv");
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("[ERROR] list:1: -R nothing"));
  EXPECT_THAT(run.err, HasSubstr("[ERROR] the case needs"));
  const Results results = parse_results("output", run.out);
  ASSERT_EQ(results.rows.size(), 4);
  EXPECT_EQ(results.about("gpu"), device_of().name);
  EXPECT_EQ(results.rows[2].check + results.rows[2].method + results.rows[3].method, "passedcuptigraph");
  EXPECT_GT(results.rows[2].share_of_copy(), 0.1);
  EXPECT_EQ(read_results(folder / "r.csv").rows.size(), 4);
}

TEST_F(BenchGpu, AnInterruptedRunKeepsItsRows) {
  const ToolRun run = run_in(
      folder, concat("cukiln bench", kCast, "--random_seed $(seq 5000) --output_path r.json >log &\n",
                     "until grep -qs PERF log || ! kill -0 $!; do sleep 0.02; done; kill $!; wait $!"));
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("interrupted"));
  EXPECT_THAT(read_results(folder / "r.json").rows.size(),
              ::testing::AllOf(::testing::Ge(1), ::testing::Lt(5000)));
}

TEST_F(BenchGpu, TuneStoresAResultThatBenchThenUses) {
  const ToolRun tuned = run_in(folder, concat("cukiln tune -o t.json", kCast));
  ASSERT_EQ(tuned.status, 0) << tuned.out << tuned.err;
  EXPECT_THAT(tuned.out, HasSubstr("block_threads=512"));
  EXPECT_THAT(tuned.out, HasSubstr("us, stored"));
  const Tuning tuning = Tuning::read(folder / "t.json");
  const Settings shape{{"hidden", "1024"}, {"dtype", "bf16"}, {"fmt", "e4m3"}, {"num_per_channels", "128"}};
  const TuningRecord* stored = tuning.find("quant.per_token_cast", shape, 300, device_of());
  ASSERT_NE(stored, nullptr) << test::read_file(folder / "t.json");

  TuningRecord edited = *stored;
  edited.configuration = {{"block_threads", "512"}};
  Tuning::store(folder / "t.json", edited);
  const ToolRun run =
      run_in(folder, concat("CUKILN_TUNING=t.json cukiln bench --backends auto --refcheck", kCast));
  EXPECT_THAT(run.out, HasSubstr("[PERF] auto(cukiln:block_threads=512)")) << run.err;
}

TEST_F(BenchGpu, AutotuneStoresAConfigurationAndTimesIt) {
  const ToolRun run =
      run_in(folder, concat("cukiln bench --autotune --autotune_cache t.json --refcheck --json", kCast));
  ASSERT_EQ(run.status, 0) << run.err;
  const Tuning tuning = Tuning::read(folder / "t.json");
  const Settings shape{{"hidden", "1024"}, {"dtype", "bf16"}, {"fmt", "e4m3"}, {"num_per_channels", "128"}};
  const TuningRecord* stored = tuning.find("quant.per_token_cast", shape, 300, device_of());
  ASSERT_NE(stored, nullptr) << run.err;
  const Row row = parse_results("output", run.out).rows.at(0);
  EXPECT_TRUE(row.is_timed());
  EXPECT_EQ(row.check, "passed");
  EXPECT_EQ(row.resolved_backend, Contender{.tuned = stored->configuration}.resolved_label());
}

TEST_F(BenchGpu, TheClosingTableNamesWhatDiffersBetweenCases) {
  folder.write("list", concat(kCast, "--dtype bf16 f32\n-R nothing\n"));
  const ToolRun run = run_in(folder, "cukiln bench --testlist list");
  EXPECT_EQ(run.status, 1);
  const std::string table = run.out.substr(run.out.find("\nROUTINE"));
  EXPECT_THAT(table,
              ::testing::ContainsRegex("cupti +not run +dtype=bf16\n.*dtype=f32\n +[a-z]* +failed .*list:2"));
  EXPECT_THAT(table, ::testing::Not(HasSubstr("hidden")));
}

}  // namespace
}  // namespace cukiln::bench
