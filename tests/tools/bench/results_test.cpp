#include <llvm/Support/JSON.h>

#include <set>

#include "tests/tools/bench/support.hpp"
#include "tools/bench/compare.hpp"
#include "tools/bench/csv.hpp"
#include "tools/bench/report.hpp"
#include "tools/bench/result_files.hpp"

namespace cukiln::bench {
namespace {

constexpr const char* kAwkwardTag = "=1+1, \"quoted\"\n<script>é</script>";

Row failed_row(const std::string& size = "128") {
  Row row = timed_row(1, 0, size);
  row.status = "failed";
  row.message = "it <broke>";
  return row;
}

std::string write_results(const test::ScratchDir& folder, const std::string& name,
                          const std::vector<Row>& rows) {
  ResultFile file(folder / name, {{"gpu", "A GPU"}, {"nvrtc", "13.0"}}, {"rows"});
  for (const Row& row : rows) file.add(row);
  return folder / name;
}

Verdict verdict_of(const Row& before, const Row& after) {
  return compare_results({{}, {before}}, {{}, {after}}, 0.03).at(0).verdict;
}

TEST(BenchOutput, ThePerfLineIsFlashInfers) {
  EXPECT_EQ(
      perf_line(timed_row(62.5, 0)),
      "[PERF] cukiln         :: median time 0.062500 ms; std 0.000000 ms; achieved tflops 16.000 TFLOPs/sec; "
      "achieved tb_per_sec 3.200 TB/sec");
  Row chosen = timed_row(1);
  chosen.backend = "auto";
  chosen.resolved_backend = "cukiln";
  EXPECT_THAT(perf_line(chosen), HasSubstr("[PERF] auto(cukiln)   :: "));
}

TEST(BenchOutput, BothFormatsAreWholeAfterEveryRowAndReadBack) {
  const test::ScratchDir folder;
  Row row = timed_row(1.0 / 3);
  row.tag = kAwkwardTag;
  for (const char* name : {"r.csv", "r.json"}) {
    ResultFile file(folder / name, {{"gpu", "A GPU"}}, {"rows"});
    EXPECT_TRUE(read_results(folder / name).rows.empty());
    file.add(row);
    EXPECT_EQ(read_results(folder / name).rows.size(), 1);
    file.add(failed_row());
    const Results results = read_results(folder / name);
    ASSERT_EQ(results.rows.size(), 2);
    EXPECT_EQ(results.about("gpu"), "A GPU");
    EXPECT_EQ(results.rows[0].tag, kAwkwardTag);
    EXPECT_EQ(results.rows[0].timing.median_us, 1.0 / 3);
    EXPECT_EQ(results.rows[0].settings, row.settings);
    EXPECT_EQ(results.rows[1].timing.median_us, 0) << "a failed row has no time";
  }
}

TEST(BenchOutput, CsvStartsWithFlashInfersColumnsAndRepeatsNone) {
  const test::ScratchDir folder;
  const std::string text = test::read_file(write_results(folder, "r.csv", {timed_row(50, 0)}));
  EXPECT_THAT(text, ::testing::StartsWith(
                        "routine,median_time,std_time,tflops,tb_per_sec,backend,resolved_backend,"));
  EXPECT_THAT(text, HasSubstr("\ntoy.scale,0.05,0,20,4,cukiln,"));
  const auto lines = parse_csv("r.csv", text);
  EXPECT_EQ(std::set(lines[0].begin(), lines[0].end()).size(), lines[0].size());
  EXPECT_EQ(lines[0].back() + lines[1].back(), "rows128");
}

TEST(BenchOutput, ACellIsNeverAFormula) {
  const Words cells{"=A1", "@x", "-2+3", "+1", "'=A1", "-1.5", "'", ""};
  EXPECT_EQ(csv_line(cells), "'=A1,'@x,'-2+3,'+1,''=A1,-1.5,',\n");
  EXPECT_THAT(parse_csv("", csv_line(cells)), ElementsAre(cells));
}

TEST(BenchOutput, JsonHoldsTheSamplesAndAnyBytes) {
  Row row = timed_row(10, 1);
  row.tag = "\xFF";
  const std::string text = results_json({{}, {row, failed_row()}});
  EXPECT_THAT(text, HasSubstr(R"("samples_us": [8, 10, 12])"));
  EXPECT_EQ(parse_results("", text).rows.at(0).tag, "\uFFFD");
}

TEST(BenchOutput, AFileThatCannotBeWrittenIsAnError) {
  EXPECT_TRUE(
      fails_with([] { const ResultFile file("/no/such/folder/r.csv", {}, {}); }, ErrorCode::io, {"r.csv"}));
  EXPECT_TRUE(fails_with([] { const ResultFile file("/dev/full", {}, {}); }, ErrorCode::io, {"No space"}));
}

TEST(BenchOutput, OtherFilesAreRefusedByName) {
  const std::pair<const char*, const char*> files[] = {
      {"", "does not hold results"},
      {"a,b\n1,2\n", "does not hold results"},
      {"routine,backend,status,median_us\nx,y,ok\n", "row 1 has 3 cells"},
      {"routine,backend,status,median_us\nx,y,ok,nan\n", "median_us is 'nan'"},
      {R"({"kernels": []})", "does not hold results"},
      {"{\n\"format\": ", "file:2:"},
      {R"({"format": "cukiln-bench", "version": 2, "results": []})", "another release"},
      {R"({"format": "cukiln-bench", "version": 1, "results": [3]})", "results[0] has no routine"}};
  for (const auto& file : files) {
    EXPECT_TRUE(
        fails_with([&] { parse_results("file", file.first); }, ErrorCode::invalid_file, {file.second}));
  }
}

TEST(BenchCompare, AChangeMustExceedTheThresholdAndTheNoise) {
  EXPECT_EQ(verdict_of(timed_row(100), timed_row(102)), Verdict::same);
  EXPECT_EQ(verdict_of(timed_row(100), timed_row(104)), Verdict::slower);
  EXPECT_EQ(verdict_of(timed_row(100), timed_row(90)), Verdict::faster);
  EXPECT_EQ(verdict_of(timed_row(100, 6), timed_row(110, 6)), Verdict::same);
  EXPECT_EQ(verdict_of(timed_row(100), failed_row()), Verdict::now_fails);
  EXPECT_EQ(verdict_of(failed_row(), timed_row(100)), Verdict::now_works);
}

TEST(BenchCompare, PairsRowsInAnyOrderAndNamesWhatIsUnlike) {
  const Results before{{{"gpu", "H100"}},
                       {timed_row(10, 0, "1"), timed_row(20, 0, "2"), timed_row(30, 0, "3")}};
  Results after{{{"gpu", "H200"}}, {timed_row(40, 0, "4"), timed_row(20, 0, "2"), timed_row(15, 0, "1")}};
  after.rows[1].method = "events";
  const std::vector<Change> changes = compare_results(before, after, 0.03);
  Words verdicts;
  for (const Change& change : changes) verdicts.emplace_back(name_of(change.verdict));
  EXPECT_THAT(verdicts, ElementsAre("added", "same", "slower", "missing"));
  EXPECT_THAT(caveats(before, after, changes),
              ElementsAre(HasSubstr("H100 and H200"), HasSubstr("methods differ in 1")));
}

TEST(BenchCompare, TheCommandFailsOnARegressionOnlyOnRequest) {
  const test::ScratchDir folder;
  write_results(folder, "old.csv", {timed_row(100)});
  write_results(folder, "new.json", {timed_row(110)});
  write_results(folder, "other.json", {timed_row(110, 0, "7")});
  const ToolRun plain = run_in(folder, "cukiln bench compare old.csv new.json");
  EXPECT_EQ(plain.status, 0);
  EXPECT_THAT(plain.out, HasSubstr("+10.0%  slower"));
  const ToolRun gated = run_in(folder, "cukiln bench compare old.csv new.json --fail-on-regression --json");
  EXPECT_EQ(gated.status, 1);
  EXPECT_EQ(llvm::cantFail(llvm::json::parse(gated.out)).getAsObject()->getInteger("regressions").getValue(),
            1);
  EXPECT_EQ(
      run_in(folder, "cukiln bench compare old.csv new.json --fail-on-regression --threshold 15").status, 0);
  EXPECT_THAT(run_in(folder, "cukiln bench compare old.csv other.json").err, HasSubstr("no case in common"));
}

TEST(BenchReport, IsOnePageWithChartsInWhichTagsStayText) {
  Row rival = timed_row(80);
  rival.backend = "<b>rival";
  rival.tag = kAwkwardTag;
  rival.command = "\" onmouseover=\"x";
  const std::string page =
      html_report("<i>", {{"r.json", {{{"gpu", "<GPU>"}}, {timed_row(40), rival, failed_row("9")}}}});
  for (const char* absent :
       {"<script", "<b>", "<i>", "<GPU>", "<broke>", "\" onmouseover", "http", "src=", "nan"}) {
    EXPECT_THAT(page, Not(HasSubstr(absent)));
  }
  for (const char* present : {"&lt;script&gt;é", "<circle", "80.0 µs, 2.00×", "failed: it &lt;broke&gt;"}) {
    EXPECT_THAT(page, HasSubstr(present));
  }
}

TEST(BenchReport, TheCommandJoinsRunsAndKeepsItsInputs) {
  const test::ScratchDir folder;
  write_results(folder, "a.csv", {timed_row(100)});
  write_results(folder, "b.json", {timed_row(50)});
  EXPECT_EQ(run_in(folder, "cukiln bench report a.csv b.json -o page.html").status, 0);
  EXPECT_THAT(test::read_file(folder / "page.html"), HasSubstr("cukiln (b.json)"));
  EXPECT_EQ(run_in(folder, "cukiln bench report a.csv -o ./a.csv").status, 1);
  EXPECT_EQ(read_results(folder / "a.csv").rows.size(), 1);
}

}  // namespace
}  // namespace cukiln::bench
