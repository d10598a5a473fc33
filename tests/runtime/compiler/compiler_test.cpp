// Real compiles, each with the NVRTC that is found and with the oldest that is supported.
#include "runtime/compiler/toolkit.hpp"
#include "tests/runtime/support/provisioned.hpp"
#include "tests/runtime/support/runtime_test.hpp"

namespace cukiln::test {
namespace {

class Nvrtc : public RuntimeTest, public ::testing::WithParamInterface<bool> {
 protected:
  void SetUp() override {
    if (GetParam() && old_nvrtc().empty()) GTEST_SKIP() << "no NVRTC 12.8; run scripts/provision.sh --tests";
  }

  BinaryPtr compile(const Template& source, const char* kernel) {
    return chosen.compile(source.specialize(kernel), hopper());
  }
  BinaryPtr compile(const std::string& text, const char* kernel, const TemplateOptions& options = {}) {
    return compile(Template::from_string(text, options), kernel);
  }

  const std::string library = GetParam() ? old_nvrtc() : "";
  Runtime chosen{with({.nvrtc = library})};
};

INSTANTIATE_TEST_SUITE_P(, Nvrtc, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Old" : "New"; });

TEST_P(Nvrtc, GivesACubinAndItsResources) {
  const BinaryPtr binary = compile(R"(
    template <int N> __global__ void __launch_bounds__(96) reverse(float* x, char step) {
      __shared__ float tile[N];
      tile[threadIdx.x] = x[threadIdx.x * step];
      __syncthreads();
      x[threadIdx.x] = tile[N - 1 - threadIdx.x];
    })",
                                   "reverse<96>");
  EXPECT_TRUE(binary->cubin.starts_with("\177ELF"));
  EXPECT_EQ(binary->symbol, "_Z7reverseILi96EEvPfc");
  EXPECT_THAT(binary->resources.parameter_bytes, ::testing::ElementsAre(8, 1));
  EXPECT_EQ(binary->resources.static_shared_bytes, 384);
  EXPECT_EQ(binary->resources.max_threads, 96);
  EXPECT_THAT(binary->log, HasSubstr("Used " + std::to_string(binary->resources.registers) + " registers"));
  EXPECT_EQ(binary->cuda_version, GetParam() ? compiler::oldest_nvrtc : chosen.compiler_info().version);
}

TEST_P(Nvrtc, ReportsSpills) {
  const BinaryPtr binary = compile(R"(
    __global__ void __launch_bounds__(1024, 2) hoard(volatile float* x) {
      float kept[64];
      for (int i = 0; i < 64; ++i) kept[i] = x[i];
      for (int i = 0; i < 64; ++i) x[i] = kept[63 - i];
    })",
                                   "hoard");
  EXPECT_GT(binary->resources.spill_store_bytes, 0);
  EXPECT_GT(binary->resources.spill_load_bytes, 0);
}

TEST_P(Nvrtc, HasDeviceTypesAndStandardHeadersWithoutAToolkit) {
  const Template source = Template::from_string(R"(
    #include <cstddef>
    #include <cstdint>
    #include <type_traits>
    template <class T, int N, bool kFlag> __global__ void typed(T* x, std::uint64_t n, std::size_t m) {
      static_assert(sizeof(T) == 2 && N == -3 && kFlag && VALUE == 5 && !std::is_same_v<T, short>);
      *x = T(float(n + m));
    })",
                                                {.defines = {"VALUE=5"}});
  EXPECT_EQ(chosen.compile(source.specialize("typed", DType::bf16, -3, true), ampere())->target, ampere());
}

TEST_P(Nvrtc, CompilesTheBytesThatWereRead) {
  dir.write("value.h", "constexpr int value = 1;");
  const Template source = Template::from_file(
      dir.write("k.cu", "#include \"value.h\"\nstatic_assert(value == 1);\n__global__ void k() {}"));
  dir.write("value.h", "#error edited");
  dir.write("k.cu", "#error edited");
  EXPECT_NO_THROW(compile(source, "k"));
}

TEST_P(Nvrtc, TakesFilesAsEditorsSaveThem) {
  dir.write("mes noyaux/é.h", "\xEF\xBB\xBF#define ONE \\\r\n 1 // caf\xE9");
  const std::string path = dir.write(
      "mes noyaux/été.cu", "\xEF\xBB\xBF#include \"é.h\"\r\n__global__ void k(int* x) { *x = ONE; }");
  EXPECT_NO_THROW(compile(Template::from_file(path), "k"));
}

TEST_P(Nvrtc, LinesMayEndInCarriageReturnsAlone) {
  dir.write("one.h", "// first\r#define ONE \\\r 1\r");
  const std::string text = "// k\r#include \"one.h\"\rstatic_assert(ONE == 1 && __LINE__ == 3);\r";
  EXPECT_NO_THROW(compile(Template::from_file(dir.write("k.cu", text + "__global__ void k() {}\r")), "k"));
  // Where line feeds end the lines, a lone carriage return is the author's own character.
  EXPECT_NO_THROW(
      compile(Template::from_string("static_assert(R\"(\r)\"[0] == 13);\n__global__ void k() {}"), "k"));
}

TEST_P(Nvrtc, ABrokenSourceGivesItsFileAndLineOnceAndStoresNothing) {
  const std::string header = dir.write("inner.h", "\n\nint f() { return undeclared; }\n");
  const Template source =
      Template::from_file(dir.write("k.cu", "#include \"inner.h\"\n__global__ void k() {}"));
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Error error = error_of([&] { compile(source, "k"); });
    EXPECT_EQ(error.code(), ErrorCode::compile_failed);
    EXPECT_THAT(error.log(), HasSubstr(header + "(3): error"));
    EXPECT_THAT(error.what(), HasSubstr("undeclared"));
  }
  EXPECT_EQ(chosen.counters().compile_failures, 1U);
  EXPECT_EQ(stored_entries(), 0);
}

TEST_P(Nvrtc, AnUnknownKernelListsThoseThatExist) {
  EXPECT_TRUE(fails_with([&] { compile(add_source, "ad<1>"); }, ErrorCode::unknown_kernel,
                         {"ad<1>", "kernels are add"}));
  EXPECT_TRUE(fails_with([&] { compile(add_source, "add<float>"); }, ErrorCode::unknown_kernel));
  EXPECT_TRUE(fails_with([&] { compile("__device__ int v;", "&v"); }, ErrorCode::unknown_kernel));
}

TEST_P(Nvrtc, AnArchitectureThatItLacksIsKnownBeforehandAndTriedOnce) {
  const Target future = Target::parse("sm_990");
  EXPECT_TRUE(chosen.can_compile(hopper()));
  EXPECT_FALSE(chosen.can_compile(future));
  const std::string version = "NVRTC " + compiler::cuda_version_text(chosen.compiler_info().version);
  for (int attempt = 0; attempt < 2; ++attempt) {
    EXPECT_TRUE(fails_with([&] { chosen.compile(add_kernel(1), future); }, ErrorCode::unsupported_target,
                           {"sm_990", version, "sm_90"}));
  }
  EXPECT_EQ(chosen.counters().compile_failures, 1U);
}

TEST_P(Nvrtc, AnUnknownOptionIsNamed) {
  EXPECT_TRUE(fails_with([&] { compile(add_source, "add<1>", {.options = {"--fastest"}}); },
                         ErrorCode::compile_failed, {"--fastest"}));
}

TEST_P(Nvrtc, AnAbsentHeaderMattersOnlyWhereItIsNeeded) {
  const std::string text = std::string("#ifdef NEEDED\n#include \"absent.h\"\n#endif\n") + add_source;
  EXPECT_NO_THROW(compile(text, "add<1>"));
  EXPECT_TRUE(fails_with([&] { compile(text, "add<1>", {.defines = {"NEEDED"}}); }, ErrorCode::compile_failed,
                         {"absent.h", "include folders"}));
}

TEST_P(Nvrtc, AMacroNamedIncludeIsInTheKeyOrAnError) {
  dir.write("hidden.h", add_source);
  const std::string text = "#define NAME \"hidden.h\"\n#include NAME\n";
  EXPECT_TRUE(fails_with([&] { compile(Template::from_file(dir.write("k.cu", text)), "add<1>"); },
                         ErrorCode::compile_failed, {"hidden.h", "through a macro"}));
  const std::string path = dir.write("k.cu", "#if 0\n#include \"hidden.h\"\n#endif\n" + text);
  const BinaryPtr before = compile(Template::from_file(path), "add<1>");
  dir.write("hidden.h", "template <int N> __global__ void add(int* x) { *x -= N; }");
  EXPECT_NE(compile(Template::from_file(path), "add<1>")->cubin, before->cubin);
}

TEST_P(Nvrtc, GivesTheSameBytesInEveryProcess) {
  const Specialization hidden =
      Template::from_string(std::string("namespace {") + add_source + "}").specialize("add", 1);
  Runtime other(with({.cache_dir = "", .nvrtc = library}));
  EXPECT_TRUE(chosen.compile(hidden, hopper())->cubin == other.compile(hidden, hopper())->cubin);
}

using Compiler = RuntimeTest;

TEST_F(Compiler, AnotherNvrtcBuildHasAnotherArtifactKey) {
  if (old_nvrtc().empty() || runtime.compiler_info().version == compiler::oldest_nvrtc)
    GTEST_SKIP() << "only one NVRTC";
  const BinaryPtr recent = runtime.compile(add_kernel(1), hopper());
  const BinaryPtr old = Runtime(with({.nvrtc = old_nvrtc()})).compile(add_kernel(1), hopper());
  EXPECT_EQ(old->request_key, recent->request_key);
  EXPECT_NE(old->key, recent->key);
  EXPECT_EQ(old->origin, Origin::compiled);
}

TEST_F(Compiler, DumpsSourcesPtxCubinAndLogOfAHitToo) {
  const BinaryPtr binary = runtime.compile(add_kernel(1), hopper());
  Runtime(with({.dump_dir = dir / "dump"})).compile(add_kernel(1), hopper());
  std::map<std::string, std::string> files;
  for (const auto& file : std::filesystem::recursive_directory_iterator(dir / "dump")) {
    if (file.is_regular_file()) files[file.path().filename()] = read_file(file.path());
  }
  EXPECT_EQ(files["kernel.cu"], add_source);
  EXPECT_EQ(files["kernel.cubin"], binary->cubin);
  EXPECT_THAT(files["kernel.ptx"], HasSubstr(".entry " + binary->symbol));
  EXPECT_THAT(files["kernel.log"], HasSubstr("registers"));
}

}  // namespace
}  // namespace cukiln::test
