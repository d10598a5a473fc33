#include "runtime/source/template_data.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

using ::testing::ElementsAre;

std::vector<std::string> headers_of(const Template& source) {
  std::vector<std::string> texts;
  for (const auto& reached : source.data().scan.files) texts.push_back(reached.file.text->bytes);
  texts.erase(texts.begin());
  return texts;
}

TEST(Scan, SearchesMemoryThenBesideTheIncluderThenEachFolder) {
  const ScratchDir dir;
  for (const char* file : {"src/a.h", "src/b.h", "src/c.h", "one/b.h", "one/c.h", "two/c.h", "two/d.h"})
    dir.write(file, file);
  const std::string path =
      dir.write("src/k.cu", "#include \"a.h\"\n#include \"b.h\"\n#include <c.h>\n#include \"d.h\"\n");
  const Template source =
      Template::from_file(path, {.headers = {{"a.h", "memory"}}, .include_dirs = {dir / "one", dir / "two"}});
  EXPECT_THAT(headers_of(source), ElementsAre("memory", "src/b.h", "one/c.h", "two/d.h"));
  EXPECT_FALSE(source.data().scan.is_open);
}

TEST(Scan, ReadsEachFileOnceThroughCyclesAndLinks) {
  const ScratchDir dir;
  std::filesystem::create_symlink(dir.write("a.h", "#include \"k.cu\"\n#include \"./a.h\"\n"),
                                  dir / "link.h");
  EXPECT_EQ(
      headers_of(Template::from_file(dir.write("k.cu", "#include \"a.h\"\n#include \"link.h\"\n"))).size(),
      1U);
}

TEST(Scan, RefusesIncludesNestedPastTheLimit) {
  SourceFiles headers;
  for (int level = 0; level < 300; ++level)
    headers[std::to_string(level)] = "#include <" + std::to_string(level + 1) + ">";
  EXPECT_TRUE(fails_with([&] { Template::from_string("#include <0>", {.headers = headers}); },
                         ErrorCode::limit_exceeded, {"200", "depth"}));
}

TEST(Flags, FoldersAndDefinesAmongTheOptionsAreSeen) {
  const source::Flags flags = source::sort_flags(
      {.options = {"-Ia", "-I", "b", "--include-path=c", "-DX=1", "-include p.h", "--use_fast_math"}});
  EXPECT_THAT(flags.include_dirs, ElementsAre("a", "b", "c"));
  EXPECT_THAT(flags.defines, ElementsAre("X=1"));
  EXPECT_THAT(flags.pre_includes, ElementsAre("p.h"));
  EXPECT_THAT(flags.options, ElementsAre("--use_fast_math"));
}

TEST(Flags, ThoseThatWouldDefeatTheCacheAreRefused) {
  for (const char* option : {"--pch", "-arch=sm_80", "--use-pch=old.pch", "--optix-ir"})
    EXPECT_TRUE(fails_with([&] { source::sort_flags({.options = {option}}); }, ErrorCode::invalid_argument,
                           {option}));
  EXPECT_TRUE(fails_with([] { source::sort_flags({.defines = {"-DX"}}); }, ErrorCode::invalid_argument,
                         {"NAME=VALUE"}));
}

}  // namespace
}  // namespace cukiln::test
