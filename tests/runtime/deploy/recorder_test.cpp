#include "testing/rigs/processes.hpp"
#include "tests/runtime/deploy/deploy_test.hpp"

namespace cukiln::test {
namespace {

using ::testing::UnorderedElementsAre;

class Recording : public DeployTest {
 protected:
  /// Recording needs no compile, so none is allowed.
  void record(const Specialization& specialization, Target target = hopper()) {
    Runtime rank(server({.on_miss = OnMiss::fail, .record = path}));
    if (!fails_with([&] { rank.compile(specialization, target); }, ErrorCode::frozen))
      throw std::logic_error("no miss");
  }

  const std::string path = dir / "recorded.json";
};

TEST_F(Recording, RanksAddToOneManifestWithoutLossOrRepeats) {
  const auto rank_records = [&](int rank) {
    for (const int amount : {100, rank, 101}) record(add_kernel(amount));
    return true;
  };
  ASSERT_EQ(run_together(16, rank_records), 16);
  EXPECT_EQ(read(path).variants.size(), 18U);
  const std::string text = read_file(path);
  for (const char* once : {"add<100>", "__global__"}) EXPECT_EQ(text.find(once), text.rfind(once));
}

TEST_F(Recording, ALargeOneGrowsInPlaceAndTouchesNoOtherFile) {
  dir.write("recorded.json.lock", "someone's");
  constexpr int count = 400;
  const auto rank_records = [&](int number) {
    Runtime rank(server({.on_miss = OnMiss::fail, .record = path}));
    const auto written = [] {
      const std::string totals = read_file("/proc/self/io");
      return std::stoul(totals.substr(totals.find("wchar: ") + 7));
    };
    const std::size_t before = written();
    for (int at = 0; at < count; ++at) {
      // The ranks have half of their requests in common.
      const Template source = Template::from_string(
          add_source, {.defines = {"A=" + std::to_string(at % 2 == 0 ? at : at + count * number)}});
      if (!fails_with([&] { rank.compile(source.specialize("add", 1), hopper()); }, ErrorCode::frozen))
        return false;
    }
    return written() - before < 10 * read_file(path).size();
  };
  ASSERT_EQ(run_together(3, rank_records), 3);
  const std::string text = read_file(path);
  EXPECT_EQ(std::ranges::count(text, '\n'), 2 * count + 3);
  EXPECT_EQ(read(path).variants.size(), 2 * count);
  EXPECT_EQ(read_file(path + ".lock"), "someone's");
}

TEST_F(Recording, AnAdditionThatWasCutShortIsDropped) {
  record(add_kernel(1));
  dir.write("recorded.json", read_file(path) + R"({"kernel":"ad)");
  EXPECT_EQ(read(path).variants.size(), 1U);
  record(add_kernel(2));
  EXPECT_EQ(read(path).variants.size(), 2U);
  EXPECT_THAT(read_file(path), ::testing::EndsWith("]}\n"));
}

TEST_F(Recording, EveryKindOfTemplateComesBackWithItsKey) {
  dir.write("include/disk.h", "// on disk");
  const std::string text = std::string("#include <disk.h>\n#include <memory.h>\n// caf\xE9\n") + add_source;
  const TemplateOptions options{.headers = {{"lib/memory.h", "// \"held\"\r\n"}, {"first.h", ""}},
                                .include_dirs = {"lib", dir / "include"},
                                .defines = {"A=\"a b\""},
                                .options = {"--use_fast_math", "--pre-include=first.h"}};
  const Specialization kernels[] = {
      Template::from_string(text, options).specialize("add", 1),
      Template::from_file(dir.write("file.cu", text), options).specialize("add", 2),
      Template::from_embedded({{"deep/k.cu", text}}, "deep/k.cu", options).specialize("add", 3)};
  for (const Specialization& kernel : kernels) record(kernel);
  ASSERT_EQ(precompile(runtime, read(path), {.bundle = bundle}).compiled, 3U);
  Runtime serving(server({.bundles = {{bundle}}}));
  for (const Specialization& kernel : kernels)
    EXPECT_EQ(serving.compile(kernel, hopper())->origin, Origin::bundle);
}

TEST_F(Recording, MovesWithItsSources) {
  record(Template::from_file(dir / "add.cu").specialize("add", 1));
  const ScratchDir elsewhere;
  for (const char* name : {"add.cu", "recorded.json"}) std::filesystem::rename(dir / name, elsewhere / name);
  EXPECT_EQ(read(elsewhere / "recorded.json").variants.size(), 1U);
}

TEST_F(Recording, AnOperationIsRecordedByNameAndWithoutItsTokenCount) {
  Runtime rank(with({.record = path}));
  call_cast(rank, 1);
  const std::string text = read_file(path);
  call_cast(rank, 5000);
  EXPECT_EQ(read_file(path), text);
  EXPECT_THAT(text, HasSubstr(R"("op":"quant.per_token_cast")"));
  EXPECT_EQ(labels_of(read(path)), labels_of(manifest_of(cast_entry)));
}

TEST_F(Recording, EachKernelKeepsToTheArchitecturesThatAskedForIt) {
  record(add_kernel(1), hopper());
  record(add_kernel(2), ampere());
  record(add_kernel(3), hopper());
  record(add_kernel(3), ampere());
  const std::string text = read_file(path);
  record(add_kernel(1), hopper());
  EXPECT_EQ(read_file(path), text);
  EXPECT_THAT(labels_of(read(path)),
              UnorderedElementsAre("add<1> sm_90a", "add<2> sm_80", "add<3> sm_90a", "add<3> sm_80"));
}

TEST_F(Recording, ExtendsAManifestThatSomeoneWrote) {
  const std::string text =
      R"({"comment": "ours", "archs": ["sm_80", "sm_90a"], "kernels": [{"source": "add.cu", "kernel": "add<1>"}]})";
  dir.write("recorded.json", text);
  const Template source = Template::from_file(dir / "add.cu");
  record(source.specialize("add", 1));
  EXPECT_EQ(read_file(path), text);
  record(source.specialize("add", 2));
  EXPECT_THAT(labels_of(read(path)), UnorderedElementsAre("add<1> sm_80", "add<1> sm_90a", "add<2> sm_90a"));
  EXPECT_THAT(read_file(path), HasSubstr("ours"));
}

TEST_F(Recording, LeavesAnyOtherFileAloneAndCatchesUpLater) {
  dir.write("recorded.json", "[\"notes\"]");
  Runtime rank(with({.record = path}));
  rank.compile(add_kernel(1), hopper());
  EXPECT_EQ(read_file(path), "[\"notes\"]");
  EXPECT_THAT(logged(), HasSubstr("cannot record"));
  std::filesystem::remove(path);
  rank.compile(add_kernel(2), hopper());
  EXPECT_EQ(read(path).variants.size(), 2U);
}

TEST_F(Recording, StaysWholeWhenARankIsKilled) {
  std::size_t recorded = 0;
  for (int round = 0; round < 20; ++round) {
    Shared<std::atomic<int>> done;
    Child rank([&] {
      for (; *done < 1000; ++*done) record(add_kernel(round * 1000 + *done));
      return true;
    });
    ASSERT_TRUE(eventually([&] { return *done > 0; }));
    rank.kill();
    recorded += *done;
    EXPECT_GE(read(path).variants.size(), recorded);
  }
}

}  // namespace
}  // namespace cukiln::test
