#include <cukiln/operation.hpp>

#include "runtime/source/template_data.hpp"
#include "tests/runtime/deploy/deploy_test.hpp"

namespace cukiln::test {
namespace {

using ::testing::ElementsAre;
using Manifests = DeployTest;

TEST_F(Manifests, Format1FixtureExpandsAndCompiles) {
  const Manifest manifest = read(CUKILN_MANIFEST_FIXTURES "/format1/manifest.json");
  const std::vector<std::string> labels = labels_of(manifest);
  EXPECT_EQ(std::count(labels.begin(), labels.end(), "scale<float,256> sm_80"), 2);
  EXPECT_EQ(labels.back(), "fill sm_80");
  EXPECT_TRUE(manifest.variants.front().specialization.has_manifest_entry());
  EXPECT_TRUE(precompile(runtime, manifest).failures.empty());
}

// It was built from the fixture's templates by release 0.1.0.
TEST_F(Manifests, Format1BundleStillServesItsTemplates) {
  Runtime serving(server({.bundles = {{CUKILN_MANIFEST_FIXTURES "/format1/templates.bundle"}}}));
  for (const auto& [specialization, target] :
       read(CUKILN_MANIFEST_FIXTURES "/format1/manifest.json").variants) {
    if (!specialization.has_manifest_entry() && target == ampere()) serving.compile(specialization, target);
  }
  EXPECT_EQ(serving.counters().bundle_hits, 5U);
}

TEST_F(Manifests, AListSweepsButAListFieldOnlyAsAListOfLists) {
  const auto count = [&](const std::string& fields) {
    return manifest_of(R"({"source": "add.cu", )" + fields + "}").variants.size();
  };
  EXPECT_EQ(count(R"("kernel": ["add<1>", "add<2>", "add< 1 >"])"), 2U);
  EXPECT_EQ(count(R"("kernel": "add<1>", "defines": ["A", "B"])"), 1U);
  EXPECT_EQ(count(R"("kernel": "add<1>", "defines": [["A"], ["B"], []], "archs": ["sm_80", "sm_89"])"), 6U);
}

TEST_F(Manifests, GivenTargetsReplaceTheManifestsAndFilterAnEntrys) {
  const std::string path = write_manifest(
      R"({"source": "add.cu", "kernel": "add<1>"}, {"source": "add.cu", "kernel": "add<2>", "archs": ["sm_90a"]})");
  EXPECT_THAT(labels_of(read_manifest(runtime, path, {.targets = {ampere()}})), ElementsAre("add<1> sm_80"));
}

TEST_F(Manifests, WorkAsEditorsSaveThem) {
  dir.write("modèle 1/mes noyaux/é.cu", add_source);
  const std::string text = R"({"archs": ["sm_80"],)"
                           "\r\n"
                           R"("kernels": [{"source": "mes noyaux/é.cu", "kernel": "add<1>"}]})";
  EXPECT_THAT(labels_of(read(dir.write("modèle 1/m.json", "\xEF\xBB\xBF" + text))),
              ElementsAre("add<1> sm_80"));
  std::string utf16 = "\xFF\xFE";
  for (const char c : read_file(write_manifest(R"({"source": "add.cu", "kernel": "add<1>"})")))
    utf16 += {c, '\0'};
  EXPECT_THAT(labels_of(read(dir.write("utf16.json", utf16))), ElementsAre("add<1> sm_90a"));
}

TEST_F(Manifests, AnErrorGivesTheFileThePlaceAndTheNearestName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"op": "quant.per_tokn_cast"})",
       "m.json:3:2: kernels[0].op: unknown operation 'quant.per_tokn_cast'; did you mean "
       "'quant.per_token_cast'?"},
      {R"({"op": "per_token_cast"})", "did you mean 'quant.per_token_cast'?"},
      {R"({"op": "quant.per_token_cast", "hiden": 1})",
       "m.json:3:32: kernels[0].hiden: unknown field 'hiden'; did you mean 'hidden'?"},
      {R"({"op": "quant.per_token_cast", "hidden": 256, "dtype": "bf61"})", "bf16"},
      {R"({"op": "quant.per_token_cast", "hidden": []})", "an empty list"},
      {R"({"sorce": "add.cu", "kernel": "k"})", "did you mean 'source'?"},
      {R"({"source": "add.cu"})", "m.json:3:1: kernels[0]: expected \"kernel\""},
      {R"({"source": "add.cu", "kernel": 7})", "kernels[0].kernel: expected a string"},
      {R"({"source": "add.cu", "kernel": "k", "archs": ["sm90a"]})", "did you mean 'sm_90a'?"},
      {R"({"source": "add.cu", "kernel": "k", "options": ["--pch"]})",
       "m.json:3:1: kernels[0]: the option '--pch'"},
      {R"({"source": "add.cu", "source": "b.cu"})", "m.json:3:22: 'source' is given twice"},
      {R"({"source": "add.cu" "kernel": "k"})", "not valid JSON"},
      {"7", "kernels[0]: expected an object"}};
  for (const auto& one : cases)
    EXPECT_TRUE(
        fails_with([&] { manifest_of(one.first); }, ErrorCode::invalid_file, {"m.json:3:", one.second}))
        << one.first;
  EXPECT_TRUE(fails_with([&] { read(dir.write("m.json", "")); }, ErrorCode::invalid_file, {"m.json:1:"}));
  EXPECT_TRUE(fails_with([&] { read(write_manifest(cast_entry, "[]")); }, ErrorCode::invalid_file,
                         {"no architecture"}));
  EXPECT_TRUE(fails_with([&] { read_manifest(runtime, write_manifest(cast_entry)); }, ErrorCode::invalid_file,
                         {"catalogue"}));
}

TEST_F(Manifests, AMissingSourceFailsOnlyItsEntry) {
  const Manifest manifest =
      manifest_of(R"({"source": "gone.cu", "kernel": "k"}, {"source": "add.cu", "kernel": "add<1>"})");
  EXPECT_EQ(manifest.variants.size(), 1U);
  ASSERT_EQ(manifest.failures.size(), 1U);
  EXPECT_THAT(manifest.failures[0].error.what(), HasSubstr("gone.cu"));
}

TEST_F(Manifests, LimitsAreCheckedBeforeAnyWork) {
  std::string hundred = "[1";
  for (int value = 2; value <= 100; ++value) hundred += "," + std::to_string(value);
  hundred += "]";
  // The first entry is wrong too, which only expanding it would show.
  const std::string sweeps = R"({"op": "quant.per_token_cast"}, {"op": "quant.per_token_cast", "hidden": )" +
                             hundred + R"(, "num_per_channels": )" + hundred + R"(, "dtype": )" + hundred +
                             "}";
  EXPECT_TRUE(
      fails_with([&] { manifest_of(sweeps); }, ErrorCode::limit_exceeded, {"kernels[1]", "100000 variants"}));
  EXPECT_TRUE(
      fails_with([&] { manifest_of(std::string(1'000'000, '[')); }, ErrorCode::limit_exceeded, {"nesting"}));
  std::filesystem::resize_file(dir / "m.json", std::uintmax_t{1} << 32);
  EXPECT_TRUE(fails_with([&] { read(dir / "m.json"); }, ErrorCode::limit_exceeded, {"64 MiB"}));
}

TEST_F(Manifests, EveryOperationsOwnEntryExpandsToKernelsThatNeedNoToolkit) {
  for (const kit::Operation* operation : kit::operations()) {
    const Manifest manifest = manifest_of(operation->manifest_entry(operation->usual()));
    EXPECT_TRUE(manifest.failures.empty() && !manifest.variants.empty()) << operation->name();
    for (const Variant& variant : manifest.variants)
      EXPECT_FALSE(variant.specialization.source().data().scan.is_open)
          << variant.specialization.instantiation();
  }
}

TEST_F(Manifests, OneThatNamesARetiredSettingStillOpens) {
  const std::string entry = R"({"op": "kda.fwd", "heads": 2, "value_heads": 2, "head_size": 128)";
  EXPECT_EQ(labels_of(manifest_of(entry + R"(, "guard_repeated_keys": false})")),
            labels_of(manifest_of(entry + "}")));
}

}  // namespace
}  // namespace cukiln::test
