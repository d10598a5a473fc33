// An entry serves only while all that its compiler read still holds, whichever way that was learnt.
#include "runtime/compiler/toolkit.hpp"
#include "tests/runtime/support/runtime_test.hpp"
#include "tests/runtime/support/stored_value.hpp"

namespace cukiln::test {
namespace {

enum class Way { worker, in_process, nvcc };

class ReadsTest : public RuntimeTest {
 protected:
  Template read(TemplateOptions options = {}) const {
    for (std::string& folder : options.include_dirs) folder = dir / folder;
    options.compiler = compiler;
    return Template::from_file(dir / "src/k.cu", options);
  }
  void write_source(const std::string& head) const { dir.write("src/k.cu", head + stores_v); }

  Compiler compiler = Compiler::nvrtc;
};

class Reads : public ReadsTest, public ::testing::WithParamInterface<Way> {
 protected:
  void SetUp() override {
    if (GetParam() != Way::nvcc) return;
    compiler = Compiler::nvcc;
    try {
      compiler::find_nvcc("");
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  /// Through memory, and then through the disk alone, which must hit.
  int value(const TemplateOptions& options = {}) {
    const BinaryPtr binary = lasting.compile(read(options).specialize("k"), hopper());
    const BinaryPtr again =
        Runtime(with({.compiler = mode})).compile(read(options).specialize("k"), hopper());
    EXPECT_EQ(again->origin, Origin::disk);
    EXPECT_TRUE(again->cubin == binary->cubin);
    return stored_value(binary);
  }

  const CompilerMode mode = GetParam() == Way::in_process ? CompilerMode::in_process : CompilerMode::worker;
  Runtime lasting{with({.compiler = mode})};
};

INSTANTIATE_TEST_SUITE_P(, Reads, ::testing::Values(Way::worker, Way::in_process, Way::nvcc),
                         [](const auto& test) {
                           return test.param == Way::worker
                                      ? "Worker"
                                      : (test.param == Way::nvcc ? "Nvcc" : "InProcess");
                         });

TEST_P(Reads, AHeaderNamedByAMacroIsWatchedAndEachVersionIsKept) {
  write_source("#define NAME <v.h>\n#include NAME");
  const TemplateOptions options{.include_dirs = {"first", "second"}};
  dir.write("second/v.h", "#define V 1");
  EXPECT_EQ(value(options), 1);
  dir.write("second/v.h", "#define V 2");
  EXPECT_EQ(value(options), 2);
  dir.write("first/v.h", "#define V 3");
  EXPECT_EQ(value(options), 3);
  std::filesystem::remove(dir / "first/v.h");
  EXPECT_EQ(value(options), 2);
  EXPECT_EQ(lasting.counters().compiles, 3U);
}

TEST_P(Reads, AProbeBehindAMacroIsRememberedWhereItFoundNothing) {
  write_source(
      "#define HAS(x) __has_include(x)\n#if HAS(<config.h>)\n#define V 2\n#else\n#define V 1\n#endif");
  EXPECT_EQ(value({.include_dirs = {"later"}}), 1);
  dir.write("later/config.h", "");
  EXPECT_EQ(value({.include_dirs = {"later"}}), 2);
}

TEST_P(Reads, IncludeNextGoesOnAlongTheFolders) {
  write_source("#include <x.h>");
  dir.write("a/x.h", "#include_next <x.h>\n");
  dir.write("b/x.h", "#include_next <x.h>\n// b");
  for (const int wanted : {1, 2}) {
    dir.write("c/x.h", "#define V " + std::to_string(wanted));
    EXPECT_EQ(value({.include_dirs = {"a", "b", "c"}}), wanted);
  }
}

TEST_P(Reads, DefinesAndUndefinesKeepTheirOrderAndStayText) {
  write_source("#ifndef V\n#define V 1\n#endif");
  EXPECT_EQ(value({.options = {"-UV", "-DV=2"}}), 2);
  EXPECT_EQ(value({.options = {"-DV=2", "-UV"}}), 1);
  EXPECT_EQ(value({.defines = {"V=sizeof(\"$(x),`\")"}}), 7);
}

TEST_P(Reads, APreIncludeIsFoundBesideTheSourceOrInAFolder) {
  write_source("");
  const TemplateOptions options{.include_dirs = {"inc"}, .options = {"--pre-include=config.h"}};
  EXPECT_TRUE(
      fails_with([&] { value(options); }, ErrorCode::compile_failed, {"config.h", dir / "src", dir / "inc"}));
  dir.write("inc/config.h", "#define V 1");
  EXPECT_EQ(value(options), 1);
  dir.write("src/config.h", "#define V 2");
  EXPECT_EQ(value(options), 2);
}

TEST_P(Reads, AFolderThatMixesTheToolkitWithOtherHeadersIsWatched) {
  write_source("#include <mylib/v.h>");
  dir.write("env/cuda_runtime_api.h", "#include_next <cuda_runtime_api.h>\n");
  for (const int wanted : {1, 2}) {
    dir.write("env/mylib/v.h", "#define V " + std::to_string(wanted));
    EXPECT_EQ(value({.include_dirs = {"env"}}), wanted);
  }
}

TEST_P(Reads, TheToolkitsHeadersSeeTheUsersFolders) {
  write_source("#include <cuda/std/version>\n#ifndef V\n#define V 1\n#endif");
  EXPECT_EQ(value({.include_dirs = {"inc"}}), 1);
  dir.write("inc/cuda/std/detail/__config", "#define V 2\n#include_next <cuda/std/detail/__config>\n");
  EXPECT_EQ(value({.include_dirs = {"inc"}}), 2);
}

TEST_P(Reads, TheSourcesNameCountsWhereTheCubinHasIt) {
  const std::string text = "__global__ void k(const char** p) { *p = __FILE__; }";
  for (const char* name : {"first.cu", "second.cu"}) {
    const Template source = Template::from_file(dir.write(name, text), {.compiler = compiler});
    const std::string cubin = lasting.compile(source.specialize("k"), hopper())->cubin;
    EXPECT_THAT(cubin, HasSubstr(name));
    EXPECT_THAT(cubin, ::testing::Not(HasSubstr("/tmp")));
  }
}

TEST_P(Reads, AMovedTreeHits) {
  write_source("#define NAME \"../common/v.h\"\n#include NAME");
  dir.write("common/v.h", "#define V 4");
  EXPECT_EQ(value(), 4);
  std::filesystem::create_directory(dir / "new place");
  for (const std::string folder : {"src", "common"})
    std::filesystem::rename(dir / folder, dir / ("new place/" + folder));
  const Template moved = Template::from_file(dir / "new place/src/k.cu", {.compiler = compiler});
  EXPECT_EQ(Runtime(with()).compile(moved.specialize("k"), hopper())->origin, Origin::disk);
}

TEST_P(Reads, HeadersInMemoryWinAndMayBeNamedByAMacro) {
  dir.write("lib/v.h", "#define V 1");
  const TemplateOptions options{
      .headers = {{dir / "lib/v.h", "#include \"w.h\""}, {dir / "lib/w.h", "#define V 2"}},
      .include_dirs = {dir / "lib"},
      .compiler = compiler};
  const Template source =
      Template::from_string(std::string("#define NAME <v.h>\n#include NAME") + stores_v, options);
  EXPECT_EQ(stored_value(lasting.compile(source.specialize("k"), hopper())), 2);
}

TEST_P(Reads, AFailureIsRememberedOnlyWhileItsCauseLasts) {
  write_source("#define NAME \"v.h\"\n#include NAME");
  const Specialization broken = read().specialize("k");
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_TRUE(fails_with([&] { lasting.compile(broken, hopper()); }, ErrorCode::compile_failed,
                           {dir / "src/k.cu", "v.h", "it is in none of"}));
  EXPECT_EQ(lasting.counters().compile_failures, 1U);
  dir.write("src/v.h", "#define V 5");
  EXPECT_EQ(value(), 5);
}

TEST_P(Reads, AFileEditedDuringItsCompileLeavesNoWrongEntry) {
  write_source("#define NAME \"v.h\"\n#include NAME");
  const auto save = [&](int wanted) {
    std::filesystem::rename(dir.write("next", "#define V " + std::to_string(wanted)), dir / "src/v.h");
  };
  save(1);
  for (int round = 0; round < 2; ++round) {
    Runtime racing(with({.compiler = mode}));
    const auto future = racing.compile_async(read().specialize("k"), hopper());
    for (int edit = 0; future.wait_for(std::chrono::milliseconds(3)) != std::future_status::ready; ++edit)
      save(1 + edit % 3);
  }
  for (const int wanted : {1, 2, 3}) {
    save(wanted);
    EXPECT_EQ(value(), wanted);
  }
}

using ReadsByNvrtc = ReadsTest;

TEST_F(ReadsByNvrtc, ALinkIsNotACopyToPragmaOnce) {
  write_source("#define A \"a.h\"\n#define B \"b.h\"\nconstexpr int V = 0\n#include A\n#include B\n;");
  dir.write("src/a.h", "#pragma once\n+ 1\n");
  std::filesystem::create_symlink("a.h", dir / "src/b.h");
  EXPECT_EQ(stored_value(runtime.compile(read().specialize("k"), hopper())), 1);
  std::filesystem::remove(dir / "src/b.h");
  std::filesystem::copy_file(dir / "src/a.h", dir / "src/b.h");
  EXPECT_EQ(stored_value(runtime.compile(read().specialize("k"), hopper())), 2);
}

TEST_F(ReadsByNvrtc, RequestsThatWaitTogetherEachGetTheirOwnHeaders) {
  write_source("#define NAME <v.h>\n#include NAME");
  std::vector<std::shared_future<BinaryPtr>> futures;
  for (const std::string wanted : {"1", "2", "3"}) dir.write(wanted + "/v.h", "#define V " + wanted);
  for (const char* folder : {"1", "2", "1", "3"})
    futures.push_back(runtime.compile_async(read({.include_dirs = {folder}}).specialize("k"), hopper()));
  std::vector<int> values;
  values.reserve(futures.size());
  for (const auto& future : futures) values.push_back(stored_value(future.get()));
  EXPECT_THAT(values, ::testing::ElementsAre(1, 2, 1, 3));
  EXPECT_EQ(runtime.counters().compiles, 3U);
}

TEST_F(ReadsByNvrtc, MoreVersionsThanTheDiskKeepsAreStillRight) {
  write_source("#define NAME \"v.h\"\n#include NAME");
  for (const int wanted : {1, 2, 3, 4, 5, 6, 7, 8, 9, 8, 1}) {
    dir.write("src/v.h", "#define V " + std::to_string(wanted));
    EXPECT_EQ(stored_value(Runtime(with()).compile(read().specialize("k"), hopper())), wanted);
  }
  EXPECT_EQ(stored_entries(), 8);
}

class ReadsUnseen : public ReadsTest {
 protected:
  BinaryPtr compile(const TemplateOptions& options = {}) {
    return Runtime(with({.nvrtc = CUKILN_UNHOOKABLE_NVRTC})).compile(read(options).specialize("k"), hopper());
  }
  /// The stand-in finds the real library, and that its builtins, through this.
  const ScopedEnv path{"LD_LIBRARY_PATH", std::filesystem::path(runtime.compiler_info().path).parent_path()};
};

TEST_F(ReadsUnseen, AnNvrtcThatCannotBeHookedStillCachesPlainIncludes) {
  write_source("#include <cstdint>\n#include <v.h>");
  dir.write("b/v.h", "#define V 1");
  const TemplateOptions options{.include_dirs = {"a", "b"}};
  EXPECT_EQ(stored_value(compile(options)), 1);
  EXPECT_EQ(compile(options)->origin, Origin::disk);
  dir.write("a/v.h", "#define V 2");
  EXPECT_EQ(stored_value(compile(options)), 2);
}

TEST_F(ReadsUnseen, ItPublishesNothingThatItCannotVouchFor) {
  write_source("#define QUOTE(x) #x\n#include QUOTE(v.h)");
  for (const int wanted : {1, 2}) {
    dir.write("src/v.h", "#define V " + std::to_string(wanted));
    EXPECT_EQ(stored_value(compile()), wanted);
  }
  EXPECT_EQ(stored_entries(), 0);
  EXPECT_THAT(logged(), HasSubstr("is not cached"));
}

}  // namespace
}  // namespace cukiln::test
