#include <random>

#include "tests/tools/bench/support.hpp"
#include "tools/bench/inputs.hpp"
#include "tools/bench/tune_case.hpp"

namespace cukiln::bench {
namespace {

/// An operation with no kernel, so that these tests do not follow a real one's changes.
class Toy final : public kit::Operation {
 public:
  Toy() : Operation("toy.scale", "") {}

  kit::Field<std::int64_t> rows = count("rows", "").usual(100);
  kit::Field<std::int64_t> n = size("n", "").usual(64);
  kit::Field<double> factor = option<double>("factor", "").optional().usual(2);
  kit::Field<bool> in_place = flag("in_place", "");
  kit::Field<std::int64_t> tile = tunable("tile", "", {1, 2, 4});
  kit::Field<std::int64_t> depth = tunable("depth", "", {3, 5});

  kit::Tensor x = inout("x", "", DType::f32, {rows, n});

  void prepare(kit::Plan& /*plan*/) const override {}
  void bind(const kit::Call& /*call*/, kit::Launches& /*launches*/) const override {}
  void reference(const kit::Call& /*call*/) const override {}
};

const kit::Registered<Toy> kToy;
const RoutineAlias kToyAlias("their_scale", "toy.scale", [](Settings& settings) {
  if (auto batch = take_setting(settings, "batch_size")) settings.emplace_back("rows", *batch);
});

Words labels_of(const Case& one) {
  Words labels;
  for (const Contender& contender : one.contenders) labels.push_back(contender.resolved_label());
  return labels;
}

Words settings_of(const std::vector<Case>& cases) {
  Words texts;
  for (const Case& one : cases) texts.push_back(one.error.empty() ? settings_text(one.settings()) : "error");
  return texts;
}

TEST(BenchFlags, DefaultsAreFlashInfers) {
  const Case one = cases_of("--routine toy.scale").at(0);
  EXPECT_EQ(one.options.timer.samples, 30);
  EXPECT_EQ(one.options.timer.warmup_runs, 5);
  EXPECT_TRUE(one.options.timer.use_graph && one.options.timer.use_cupti);
  EXPECT_EQ(one.options.timer.l2, L2State::written);
  EXPECT_EQ(one.options.seed, 42);
  EXPECT_EQ(settings_text(one.settings()), "rows=100 n=64 factor=2");
}

TEST(BenchFlags, EveryFlagOfFlashInferIsTaken) {
  const Case one = cases_of(
                       "-R toy.scale -n 7 --n 8 -d 0 --no_cuda_graph --use_cuda_events --use_cupti "
                       "--refcheck --allow_output_mismatch "
                       "--random_seed 9 -vv --case_tag 'a, b' --generate_repro_command --repro_command '' "
                       "--enable_pdl --autotune_cache t.json")
                       .at(0);
  EXPECT_EQ(one.options.timer.samples, 7);
  EXPECT_EQ(one.options.timer.warmup_runs, 0);
  EXPECT_FALSE(one.options.timer.use_graph || one.options.timer.use_cupti);
  EXPECT_TRUE(one.options.refcheck && one.options.allow_mismatch && one.options.print_repro_command);
  EXPECT_EQ(std::tie(one.options.seed, one.options.verbosity, one.options.tag), std::tuple(9, 2, "a, b"));
  EXPECT_EQ(settings_text(one.settings()), "rows=100 n=8 factor=2");
  EXPECT_THAT(one.warnings, ElementsAre(HasSubstr("--use_cupti"), HasSubstr("--enable_pdl")));
}

TEST(BenchFlags, SeveralValuesSweep) {
  EXPECT_THAT(settings_of(cases_of("-R toy.scale --rows=1 2 --factor -0.5 none --in-place")),
              ElementsAre("rows=1 n=64 factor=-0.5 in_place=true", "rows=1 n=64 factor=none in_place=true",
                          "rows=2 n=64 factor=-0.5 in_place=true", "rows=2 n=64 factor=none in_place=true"));
  EXPECT_EQ(cases_of("-R toy.scale --l2 read warm").at(1).options.timer.l2, L2State::warm);
}

TEST(BenchFlags, TunablesBecomeBackEndsOfOneCase) {
  const std::vector<Case> cases = cases_of("-R toy.scale --tile 1 4 --depth all");
  ASSERT_EQ(cases.size(), 1);
  EXPECT_THAT(labels_of(cases[0]), ElementsAre("cukiln:tile=1,depth=3", "cukiln:tile=1,depth=5",
                                               "cukiln:tile=4,depth=3", "cukiln:tile=4,depth=5"));
  EXPECT_THAT(labels_of(cases_of("-R toy.scale --backends auto cukiln:tile=2 reference reference").at(0)),
              ElementsAre("cukiln", "cukiln:tile=2", "reference"));
  EXPECT_EQ(cases_of("-R toy.scale --backends cukiln:all").at(0).contenders.size(), 6);
}

TEST(BenchFlags, AnUnknownBackEndIsDroppedWithAWarning) {
  const Case one = cases_of("-R toy.scale --backends fa2 cukiln").at(0);
  EXPECT_THAT(labels_of(one), ElementsAre("cukiln"));
  EXPECT_THAT(one.warnings, ElementsAre(HasSubstr("no back end 'fa2'")));
}

TEST(BenchFlags, AnAliasTranslatesAfterTheSweep) {
  const std::vector<Case> cases = cases_of("-R their_scale --batch_size 3 4");
  EXPECT_THAT(settings_of(cases), ElementsAre("rows=3 n=64 factor=2", "rows=4 n=64 factor=2"));
  EXPECT_EQ(cases[0].routine, "their_scale");
}

TEST(BenchFlags, MistakesAreNamed) {
  const std::pair<const char*, const char*> mistakes[] = {
      {"--rows 1", "--routine is missing"},
      {"toy.scale", "follows no flag"},
      {"-R toy.scal", "no operation 'toy.scal'"},
      {"-R toy.scale --rowz 1", "no setting 'rowz'"},
      {"-R toy.scale --rows 1e3", "rows is '1e3'"},
      {"-R toy.scale -n 0", "--num_iters is '0'"},
      {"-R toy.scale --output_path --refcheck", "--output_path needs a value"},
      {"-R toy.scale -x", "unknown flag '-x'"},
      {"-R toy.scale --refcheck 1", "--refcheck is '1'"},
      {"-R toy.scale --l2 cold", "expected written, read or warm"},
      {"-R toy.scale --tile 3", "one of 1, 2, 4"},
      {"-R toy.scale --backends cukiln:n=2", "n is not a tunable"},
      {"-R toy.scale --backends fa2", "has cukiln, reference"},
      {"-R toy.scale --case_tag 'open", "not closed"}};
  for (const auto& mistake : mistakes) {
    EXPECT_TRUE(fails_with([&] { cases_of(mistake.first); }, ErrorCode::invalid_argument, {mistake.second}));
  }
}

TEST(BenchFlags, TheRepeatCommandNamesTheSameCase) {
  const Case first =
      cases_of(
          R"(-R their_scale --batch_size 3 --factor none --tile 2 4 --l2 read --no_cuda_graph --refcheck --case_tag="-it's # \"x\"")")
          .at(0);
  const Case again = expand_list("list", first.command(), {}).at(0);
  EXPECT_EQ(again.error, "");
  EXPECT_EQ(again.options.tag, R"(-it's # "x")");
  EXPECT_EQ(again.settings(), first.settings());
  EXPECT_EQ(again.command(), first.command());
}

TEST(BenchFlags, AnyWordSurvivesQuoting) {
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const std::string_view letters = "a '\"\\#$\t=";
  for (int round = 0; round < 2000; ++round) {
    std::string word(random() % 6, ' ');
    for (char& letter : word) letter = letters[random() % letters.size()];
    ASSERT_THAT(split_words("x " + shell_quoted(word) + " y"), ElementsAre("x", word, "y"));
  }
}

TEST(TestLists, OuterFlagsApplyBeneathEachLine) {
  const std::vector<Case> cases = expand_list(
      "list", "-R toy.scale\n-R toy.scale -n 3 --output_path theirs.csv\n", Flags({"--refcheck", "-n", "9"}));
  EXPECT_TRUE(cases.at(0).options.refcheck && cases.at(1).options.refcheck);
  EXPECT_EQ(cases[0].options.timer.samples, 9);
  EXPECT_EQ(cases[1].options.timer.samples, 3);
}

TEST(TestLists, ABadLineFailsAloneWithItsNumber) {
  const std::vector<Case> cases =
      expand_list("list", "# c\n\n-R toy.scale --oops\n-R toy.scale --rows 5\n'\n", {});
  EXPECT_THAT(settings_of(cases), ElementsAre("error", "rows=5 n=64 factor=2", "error"));
  EXPECT_EQ(cases[0].origin, "list:3: -R toy.scale --oops");
  EXPECT_EQ(cases[2].origin, "list:5: '");
}

TEST(TestLists, WorkAsEditorsSaveThem) {
  const std::string text =
      "  # it's a note\r\n\t-R toy.scale \\ \r\n  --rows 1  # the first\r\n \r\n-R\ttoy.scale --rows 2\r-R "
      "toy.scale --rows 3";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : text) utf16.append({letter, '\0'});
  const test::ScratchDir folder;
  for (const std::string& saved : {text, "\xEF\xBB\xBF" + text, utf16}) {
    const std::vector<Case> cases = read_cases(Flags({"--testlist", folder.write("my list.txt", saved)}));
    EXPECT_THAT(settings_of(cases),
                ElementsAre("rows=1 n=64 factor=2", "rows=2 n=64 factor=2", "rows=3 n=64 factor=2"));
    EXPECT_THAT(cases.back().origin, HasSubstr("my list.txt:6:"));
  }
  EXPECT_TRUE(fails_with(
      [&] {
        read_cases(Flags({"--testlist", folder.write("empty", "# none\n")}));
      },
      ErrorCode::invalid_file, {"holds no case"}));
  EXPECT_TRUE(fails_with(
      [&] {
        read_cases(Flags({"--testlist", folder / "absent"}));
      },
      ErrorCode::io, {"absent"}));
}

TEST(TestLists, EveryLineOfTheSuitePlansForTheH100) {
  Runtime runtime;
  const DeviceInfo h100{.target = Target::parse("sm_90a"), .sm_count = 132};
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(CUKILN_SUITE_DIR)) {
    for (const Case& one : read_cases(Flags({"--testlist", file.path()}))) {
      SCOPED_TRACE(one.origin);
      ASSERT_EQ(one.error, "");
      EXPECT_THAT(one.warnings, ElementsAre());
      EXPECT_FALSE(kernels_of(runtime, one, {}, h100).empty());
      ++count;
    }
  }
  EXPECT_GT(count, 0);
}

TEST(BenchInputs, ACaseTooLargeIsRefusedAndTheNextGoesOn) {
  Runtime runtime;
  const DeviceInfo small{.target = Target::parse("sm_90a"), .name = "A small GPU", .memory_bytes = 1'000'000};
  const std::vector<Case> cases = cases_of("-R toy.scale --rows 4000 9000000000000000000 10");
  InputQueue queue(runtime, small, cases);
  EXPECT_TRUE(fails_with([&] { queue.next(); }, ErrorCode::out_of_memory,
                         {"needs 2.0 MB", "A small GPU has 1.0 MB"}));
  EXPECT_TRUE(fails_with([&] { queue.next(); }, ErrorCode::out_of_memory));
  EXPECT_EQ(queue.next()->periods.cost.bytes, 2 * 10 * 64 * 4);
}

/// Tile 2 and depth 5 each save time.
TuneReport toy_round(const std::vector<Settings>& configurations) {
  TuneReport report;
  for (const Settings& configuration : configurations) {
    const std::string text = settings_text(configuration);
    Trial& trial = report.trials.emplace_back(Trial{configuration});
    trial.timing.median_us = 10 - (text.ends_with("tile=2") ? 2 : 0) - (text.starts_with("depth=5") ? 1 : 0);
    if (trial.timing.median_us < report.trials[report.best].timing.median_us)
      report.best = report.trials.size() - 1;
  }
  return report;
}

TEST(TuneSearch, TriesAllTheNamedOrOneTunableAtATime) {
  const auto outcome = [](const std::string& flags) {
    const TuneReport report = search_configurations(cases_of("-R toy.scale " + flags).at(0), toy_round);
    return detail::concat(settings_text(report.trials.at(report.best).configuration), " of ",
                          report.trials.size());
  };
  EXPECT_EQ(outcome(""), "depth=5 tile=2 of 7");
  EXPECT_EQ(outcome("--tile 1 4"), " of 3");
  EXPECT_EQ(outcome("--max_candidates 5"), "depth=5 tile=2 of 8");
}

TEST(TuneSearch, BenchUsesAStoredResultOfTheSameClassAndGpu) {
  const test::ScratchDir folder;
  const DeviceInfo gpu{.target = Target::parse("sm_90a"), .name = "Mine"};
  Tuning::store(folder / "t.json", {"toy.scale", "Mine", "sm_90a", {{"n", "64"}}, 128, {{"tile", "4"}}});
  Tuning::store(folder / "t.json", {"toy.scale", "Other", "sm_90a", {{"n", "64"}}, 256, {{"tile", "1"}}});
  Tuning::store(folder / "t.json", {"toy.scale", "Mine", "sm_90a", {{"n", "64"}}, 512, {{"gone", "1"}}});
  std::vector<Case> cases = cases_of("-R toy.scale --rows 65 129 257 --backends cukiln cukiln:depth=3");
  apply_tuning(cases, folder / "t.json", gpu);
  EXPECT_THAT(labels_of(cases[0]), ElementsAre("cukiln:tile=4", "cukiln:depth=3"));
  EXPECT_THAT(labels_of(cases[1]), ElementsAre("cukiln", "cukiln:depth=3"));
  EXPECT_THAT(cases[2].warnings, ElementsAre(HasSubstr("stale")));
}

}  // namespace
}  // namespace cukiln::bench
