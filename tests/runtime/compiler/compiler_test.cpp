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
                         {"ad<1>", "kernels are add at kernel.cu(1)"}));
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
                         {"kernel.cu(2)", "absent.h", "include folders"}));
}

TEST_P(Nvrtc, AnOverloadedKernelListsItsCandidatesAndACastChooses) {
  const char* text =
      "__global__ void k(int*) {}\n__global__ void k(float*, int) {}\n__global__ void other() {}";
  const Error error = error_of([&] { compile(text, "k"); });
  EXPECT_EQ(error.code(), ErrorCode::unknown_kernel);
  EXPECT_THAT(error.what(), HasSubstr("k at kernel.cu(1), k at kernel.cu(2). Choose one by a cast"));
  EXPECT_EQ(compile(text, "(void(*)(float*, int))k")->symbol, "_Z1kPfi");
}

TEST_P(Nvrtc, TooMuchSharedMemoryIsNamedWithItsKernelsLine) {
  const char* text =
      "\n__global__ void k(float* x) { __shared__ float t[70000]; t[threadIdx.x] = *x; __syncthreads(); *x = "
      "t[int(x[1])]; }";
  EXPECT_TRUE(fails_with([&] { compile(text, "k"); }, ErrorCode::compile_failed,
                         {"kernel.cu(2)", "too much shared", "shared_bytes"}));
}

TEST_P(Nvrtc, HostCodeIsNamedAndSoIsNvcc) {
  for (const char* host : {"void run() { k<<<1, 1>>>(); }", "__host__ void run() {}",
                           "#include <string>\nstd::string name();"}) {
    EXPECT_TRUE(fails_with([&] { compile(std::string("__global__ void k() {}\n") + host, "k"); },
                           ErrorCode::compile_failed, {"kernel.cu(", "host code", "nvcc"}));
  }
}

TEST_P(Nvrtc, TakesWhatNvccDeclaresUnasked) {
  EXPECT_NO_THROW(compile(R"(
    __global__ void k(float* p, uint32_t* q, unsigned long long* r) {
      constexpr float lowest = -INFINITY;
      cudaGridDependencySynchronize();
      *p = lowest + NAN + M_PI;
      *q = INT_MAX;
      *r = static_cast<unsigned __int128>(r[0]) * r[1] >> 64;
      cudaTriggerProgrammaticLaunchCompletion();
    })",
                          "k"));
  EXPECT_NO_THROW(compile("__global__ void k(float* p) { *p = std::sqrt(*p); }", "k"));
  // As sources written for NVRTC do.
  EXPECT_NO_THROW(compile(
      "typedef unsigned long uint64_t; constexpr float INFINITY = 1e38f; __global__ void k(uint64_t*) {}",
      "k"));
}

constexpr const char* standard_library_use = R"(
    #include <algorithm>
    #include <array>
    #include <assert.h>
    #include <cassert>
    #include <cfloat>
    #include <climits>
    #include <cmath>
    #include <complex>
    #include <cstdio>
    #include <cstdlib>
    #include <cstring>
    #include <float.h>
    #include <functional>
    #include <initializer_list>
    #include <iostream>
    #include <limits>
    #include <math.h>
    #include <numeric>
    #include <optional>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string>
    #include <tuple>
    #include <type_traits>
    #include <unistd.h>
    #include <utility>
    #include <vector>
    struct Mine {};
    template <> class std::numeric_limits<Mine> { public: static constexpr int digits = 3; };
    static_assert(std::numeric_limits<Mine>::digits == 3 && std::gcd(4, 6) == 2 && std::max(1, 2) == 2);
    static_assert(std::is_default_constructible_v<Mine> && std::is_trivial_v<Mine> && std::extent_v<int[3]> == 3);
    static_assert(std::is_same_v<std::invoke_result_t<std::plus<int>, int, int>, int> && std::make_index_sequence<3>::size() == 3);
    __global__ void k(float* p) {
      std::array<float, 2> both{p[0], p[1]};
      std::swap(both[0], both[1]);
      const auto [low, high] = std::make_tuple(std::min(both[0], FLT_MAX), std::pair(p[2], INT_MAX).first);
      std::memcpy(p, &low, sizeof low);
      assert(!std::isnan(high));
      p[1] = std::fmax(std::exp(high), -std::numeric_limits<float>::infinity()) + std::abs(low) + INFINITY +
             std::clamp(low, 0.F, 1.F) + std::optional<float>(std::move(low)).value_or(0) + std::complex<float>(low, 1).real();
      std::printf("%d\n", int(std::size_t{1}));
    })";

TEST_P(Nvrtc, HasTheStandardHeadersAloneAndBesideNvidiasLibraries) {
  const std::string libraries = R"(
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    #include <cub/block/block_reduce.cuh>
    #include <cuda.h>
    #include <cuda_runtime.h>
    #include <mma.h>
    #if __CUDACC_VER_MAJOR__ >= 13  // Earlier, each header of Thrust has host code.
    #include <thrust/pair.h>
    #endif
    __global__ void takes_map(const __grid_constant__ CUtensorMap) { cooperative_groups::this_thread_block().sync(); }
  )";
  EXPECT_NO_THROW(compile(standard_library_use, "k"));
  EXPECT_NO_THROW(compile(libraries + standard_library_use, "k"));
  if (cutlass_headers().empty()) GTEST_SKIP() << "no CUTLASS; run scripts/provision.sh --tests";
  const std::string cute = "\n#include <cute/tensor.hpp>\n#include <cutlass/numeric_conversion.h>\n";
  EXPECT_NO_THROW(
      compile(standard_library_use + libraries + cute, "k", {.include_dirs = {cutlass_headers()}}));
}

TEST_P(Nvrtc, UsesTheHeadersOfItsOwnRelease) {
  const std::string text =
      "#include <cuda.h>\n#include <cuda_fp8.h>\nstatic_assert(CUDA_VERSION == __CUDACC_VER_MAJOR__ * 1000 + "
      "__CUDACC_VER_MINOR__ * 10);";
  EXPECT_NO_THROW(compile(text + "__global__ void k(__nv_fp8_e4m3* p) { *p = __nv_fp8_e4m3(1.F); }", "k"));
}

TEST_P(Nvrtc, GivesTheSameBytesInEveryProcess) {
  const Specialization hidden =
      Template::from_string(std::string("namespace {") + add_source + "}").specialize("add", 1);
  Runtime other(with({.cache_dir = "", .nvrtc = library}));
  EXPECT_TRUE(chosen.compile(hidden, hopper())->cubin == other.compile(hidden, hopper())->cubin);
}

using Compiling = RuntimeTest;

TEST_F(Compiling, AnotherNvrtcBuildHasAnotherArtifactKey) {
  if (old_nvrtc().empty() || runtime.compiler_info().version == compiler::oldest_nvrtc)
    GTEST_SKIP() << "only one NVRTC";
  const BinaryPtr recent = runtime.compile(add_kernel(1), hopper());
  const BinaryPtr old = Runtime(with({.nvrtc = old_nvrtc()})).compile(add_kernel(1), hopper());
  EXPECT_EQ(old->request_key, recent->request_key);
  EXPECT_NE(old->key, recent->key);
  EXPECT_EQ(old->origin, Origin::compiled);
}

TEST_F(Compiling, DumpsSourcesPtxCubinAndLogOfAHitToo) {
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
