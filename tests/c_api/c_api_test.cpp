#include <cukiln/cukiln.h>
#include <gmock/gmock.h>

#include <cukiln/dlpack.hpp>
#include <cukiln/runtime.hpp>
#include <cukiln/version.hpp>
#include <thread>

#include "testing/rigs/scratch.hpp"
#include "tests/runtime/driver/fake/fake_cuda.hpp"

namespace cukiln::test {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kFill = "template <class T> __global__ void fill(T* out, T value) { *out = value; }";

/// "ok", or the status and its message.
std::string outcome(cukiln_status status) {
  return status == CUKILN_OK ? "ok" : std::string(cukiln_status_name(status)) + ": " + cukiln_error_message();
}

#define ASSERT_OK(status) ASSERT_EQ(outcome(status), "ok")
#define EXPECT_REFUSED(status, pattern) EXPECT_THAT(outcome(status), ContainsRegex(pattern))

class CApi : public ::testing::Test {
 protected:
  void SetUp() override {
    cuCtxSetCurrent(nullptr);
    launches.clear();
    config.block[0] = 32;
    ASSERT_OK(create_runtime("cache_dir=" + scratch / "cache"));
    ASSERT_OK(cukiln_template_from_string(kFill, nullptr, &source));
    ASSERT_OK(cukiln_call_create(runtime, "quant.per_token_cast", &call));
    ASSERT_OK(cukiln_call_set_option(call, "fmt", "e4m3"));
    ASSERT_OK(cukiln_call_set_integer(call, "num_per_channels", 128));
    ASSERT_OK(cukiln_call_set_tensor(call, "x", &x));
  }

  void TearDown() override {
    cukiln_runtime_destroy(runtime);
    cukiln_template_destroy(source);
    cukiln_kernel_destroy(kernel);
    cukiln_call_destroy(call);
  }

  cukiln_status create_runtime(const std::string& setting) {
    cukiln_runtime_destroy(runtime);
    const char* const settings[] = {setting.c_str(), nullptr};
    const cukiln_runtime_options options{
        sizeof options, settings,
        [](void* text, int /*level*/, const char* message) { *static_cast<std::string*>(text) += message; },
        &log};
    return cukiln_runtime_create(&options, &runtime);
  }

  void add_outputs() {
    for (int number = 0; const char* name : {"out", "out_sf"}) {
      DLTensor output;
      ASSERT_OK(cukiln_call_layout(call, name, &output, nullptr));
      output.data = fake_cuda::region(number++);
      ASSERT_OK(cukiln_call_set_tensor(call, name, &output));
    }
  }

  std::uint64_t counter(const char* name) const {
    std::uint64_t value = 0;
    EXPECT_EQ(outcome(cukiln_runtime_counter(runtime, name, &value)), "ok");
    return value;
  }

  std::vector<fake_cuda::Launch>& launches = fake_cuda::driver().launches;
  ScratchDir scratch;
  std::string log;
  cukiln_runtime* runtime = nullptr;
  cukiln_template* source = nullptr;
  cukiln_kernel* kernel = nullptr;
  cukiln_call* call = nullptr;
  cukiln_launch_config config = CUKILN_LAUNCH_CONFIG_INIT;
  void* address = reinterpret_cast<void*>(0x10000);
  float value = 1;
  const void* arguments[2] = {&address, &value};
  std::int64_t shape[2] = {33, 256};
  DLTensor x{address, {kDLCUDA, 0}, 2, {kDLBfloat, 16, 1}, shape, nullptr, 0};
};

TEST_F(CApi, NamesItsVersionStatusesAndOperations) {
  EXPECT_STREQ(cukiln_version(), CUKILN_VERSION);
  EXPECT_STREQ(cukiln_status_name(CUKILN_ERROR_SIGNATURE_MISMATCH), "signature_mismatch");
  EXPECT_STREQ(cukiln_status_name(-1), "unknown");
  EXPECT_STREQ(cukiln_status_name(CUKILN_ERROR_DEVICE_FAULT + 1), "unknown");
  std::vector<std::string> names;
  while (const char* name = cukiln_operation_name(names.size())) names.emplace_back(name);
  EXPECT_THAT(names, ::testing::Contains("quant.per_token_cast"));
}

TEST_F(CApi, LaunchesATemplateAfterItsRuntimeAndSourceAreDestroyed) {
  ASSERT_OK(cukiln_kernel_load(runtime, source, "fill<float>", nullptr, &kernel));
  cukiln_call_destroy(std::exchange(call, nullptr));
  cukiln_runtime_destroy(std::exchange(runtime, nullptr));
  cukiln_template_destroy(std::exchange(source, nullptr));
  config.grid[1] = 7;
  config.flags = CUKILN_LAUNCH_PDL;
  ASSERT_OK(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 2));
  ASSERT_EQ(launches.size(), 1U);
  EXPECT_EQ(launches[0].config.gridDimY, 7U);
  EXPECT_EQ(launches[0].attributes.at(0).id, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
}

TEST_F(CApi, RefusesAWrongLaunch) {
  ASSERT_OK(cukiln_kernel_load(runtime, source, "fill<float>", nullptr, &kernel));
  const std::uint32_t sizes[] = {8, 8};
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &config, arguments, sizes, 2),
                 "signature_mismatch: .*8, 4.*8, 8");
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 3), "3 arguments; expected 2");
  const cukiln_launch_config partial{.struct_size = sizeof partial, .grid = {4}, .block = {256}};
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &partial, arguments, nullptr, 2), "config.block holds a 0");
  arguments[0] = nullptr;
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 2), "arguments.0. is NULL");
  EXPECT_TRUE(launches.empty());
}

TEST_F(CApi, StructsMayGrow) {
  ASSERT_OK(cukiln_kernel_load(runtime, source, "fill<float>", nullptr, &kernel));
  struct {
    cukiln_launch_config known;
    std::int64_t later = 0;
  } grown{config};
  grown.known.struct_size = sizeof grown;
  ASSERT_OK(cukiln_kernel_launch(kernel, &grown.known, arguments, nullptr, 2));
  grown.later = 1;
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &grown.known, arguments, nullptr, 2), "a later release");
  config.struct_size = 0;
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 2), "config.struct_size is 0");
}

TEST_F(CApi, TemplateOptionsReachTheCompilerWhoseLogComesBack) {
  const char* const headers[] = {"check.cuh", "static_assert(WIDTH == 2, \"too wide\");", nullptr};
  const char* const defines[] = {"WIDTH=3", nullptr};
  const cukiln_template_options options{
      .struct_size = sizeof options, .defines = defines, .headers = headers};
  cukiln_template_destroy(source);
  ASSERT_OK(cukiln_template_from_file(
      scratch.write("k.cu", "#include \"check.cuh\"\n__global__ void k() {}").c_str(), &options, &source));
  EXPECT_EQ(cukiln_compile(runtime, source, "k", "sm_80"), CUKILN_ERROR_COMPILE_FAILED);
  EXPECT_THAT(cukiln_error_log(), HasSubstr("too wide"));
}

TEST_F(CApi, LinksListsKernelsAndTakesACubin) {
  const char* library =
      "__device__ int hook(); template <int N> __global__ void k(int* p) { *p = hook() + N; }";
  cukiln_template* hook = nullptr;
  ASSERT_OK(cukiln_template_from_string("__device__ int hook() { return 1; }", nullptr, &hook));
  const char* const kernels[] = {"k<1>", "k<2>", nullptr};
  const cukiln_template* const link[] = {hook, nullptr};
  cukiln_template_options options{.struct_size = sizeof options, .kernels = kernels, .link = link};
  const auto compile = [&](const char* name) {
    cukiln_template_destroy(source);
    const cukiln_status status = cukiln_template_from_string(library, &options, &source);
    return status == CUKILN_OK ? cukiln_compile(runtime, source, name, "sm_80") : status;
  };
  std::uint64_t compiles = 0;
  ASSERT_OK(compile("k<1>"));
  ASSERT_OK(compile("k<2>"));
  ASSERT_OK(cukiln_runtime_counter(runtime, "compiles", &compiles));
  EXPECT_EQ(compiles, 2) << "one for each source";

  options.compiler = "gcc";
  EXPECT_REFUSED(compile("k<1>"), "gcc.*nvcc");
  options.struct_size = offsetof(cukiln_template_options, kernels);
  EXPECT_REFUSED(compile("k<1>"), "hook");
  cukiln_template_destroy(hook);

  const std::string cubin =
      Runtime({.cache_dir = ""})
          .compile(Template::from_string(kFill).specialize("fill<float>"), Target::parse("sm_90"))
          ->cubin;
  cukiln_template_destroy(source);
  ASSERT_OK(cukiln_template_from_cubin(cubin.data(), cubin.size(), &source));
  ASSERT_OK(cukiln_kernel_load(runtime, source, "fill<float>", nullptr, &kernel));
  EXPECT_REFUSED(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 1), "argument");
  ASSERT_OK(cukiln_kernel_launch(kernel, &config, arguments, nullptr, 2));
}

TEST_F(CApi, AFailureBelongsToItsThreadAndLeavesANullHandle) {
  cukiln_template* missing = source;
  EXPECT_REFUSED(cukiln_template_from_file((scratch / "absent.cu").c_str(), nullptr, &missing),
                 "io: .*absent.cu");
  EXPECT_EQ(missing, nullptr);
  std::thread([] { EXPECT_STREQ(cukiln_error_message(), ""); }).join();
}

TEST_F(CApi, NullIsAnErrorAndNoCrash) {
  std::size_t bytes = 0;
  for (const cukiln_status status : {cukiln_runtime_create(nullptr, nullptr),
                                     cukiln_runtime_counter(runtime, "loads", nullptr),
                                     cukiln_runtime_counter(runtime, nullptr, &bytes),
                                     cukiln_runtime_set_sm_budget(nullptr, 1),
                                     cukiln_precompile(runtime, nullptr, nullptr, nullptr),
                                     cukiln_preload(nullptr, "x", -1, nullptr),
                                     cukiln_freeze(nullptr, 0),
                                     cukiln_unfreeze(nullptr),
                                     cukiln_compile(runtime, nullptr, "k", "sm_80"),
                                     cukiln_compile(runtime, source, nullptr, "sm_80"),
                                     cukiln_compile(runtime, source, "k", nullptr),
                                     cukiln_kernel_load(nullptr, source, "k", nullptr, &kernel),
                                     cukiln_kernel_launch(nullptr, &config, arguments, nullptr, 2),
                                     cukiln_kernel_set_variable(nullptr, "v", &value, 4, nullptr),
                                     cukiln_call_set_option(nullptr, "fmt", ""),
                                     cukiln_call_set_integer(call, nullptr, 1),
                                     cukiln_call_layout(call, "out", nullptr, &bytes),
                                     cukiln_call_set_tensor_list(call, "out", nullptr, 1),
                                     cukiln_call_set_workspace(nullptr, nullptr, 0),
                                     cukiln_call_workspace_bytes(nullptr, nullptr, &bytes),
                                     cukiln_call_run(nullptr, nullptr),
                                     cukiln_buffer_upload(nullptr, &value, 4),
                                     cukiln_buffer_download(nullptr, &value, 4)}) {
    EXPECT_EQ(status, CUKILN_ERROR_INVALID_ARGUMENT);
  }
}

TEST_F(CApi, RefusesWrongSettingsAndNames) {
  std::uint64_t count = 0;
  EXPECT_REFUSED(cukiln_runtime_counter(runtime, "hits", &count), "no counter 'hits'.*disk_hits");
  EXPECT_REFUSED(cukiln_freeze(runtime, 4), "flags is 4");
  EXPECT_REFUSED(create_runtime("cache=x"), "no option 'cache'.*cache_dir");
  EXPECT_REFUSED(create_runtime("on_miss=maybe"), "on_miss is 'maybe'; expected one of compile");
  EXPECT_REFUSED(create_runtime("jobs"), "expected name=value");
  for (const char* slip : {"remote_key hunter2", "redis://:hunter2@host?timeout=1", "hunter2hunter2==",
                           "jobs=1,remote_key=hunter2", "cache_max_size=1G remote=redis://:hunter2@host"}) {
    EXPECT_THAT(outcome(create_runtime(slip)),
                ::testing::AllOf(HasSubstr("invalid_argument"), ::testing::Not(HasSubstr("hunter2"))));
  }
}

TEST_F(CApi, GivesLayoutsAndRunsAnOperation) {
  ASSERT_OK(cukiln_call_set_integer(call, "use_tma_aligned_col_major_sf", 1));
  DLTensor scales;
  std::size_t bytes = 0;
  ASSERT_OK(cukiln_call_layout(call, "out_sf", &scales, &bytes));
  EXPECT_THAT(std::vector(scales.shape, scales.shape + scales.ndim), ElementsAre(33, 2));
  EXPECT_THAT(std::vector(scales.strides, scales.strides + scales.ndim), ElementsAre(1, 36));
  EXPECT_EQ(bytes, (36 + 33) * sizeof(float));
  ASSERT_OK(cukiln_call_set_option(call, "use_tma_aligned_col_major_sf", nullptr));
  ASSERT_OK(cukiln_call_layout(call, "out_sf", &scales, &bytes));
  EXPECT_EQ(scales.strides[0], 2);

  add_outputs();
  ASSERT_OK(cukiln_call_workspace_bytes(call, nullptr, &bytes));
  EXPECT_EQ(bytes, 0U);
  ASSERT_OK(cukiln_call_run(call, nullptr));
  ASSERT_OK(cukiln_call_run(call, nullptr));
  EXPECT_EQ(launches.size(), 2U);
  EXPECT_EQ(counter("compiles"), 1U);
}

TEST_F(CApi, RunsAProductAndAttentionByName) {
  struct Input {
    const char* name;
    DLDataType dtype;
    std::vector<std::int64_t> shape;
  };
  const auto run = [&](const char* operation, std::vector<Input>&& inputs) {
    cukiln_call_destroy(call);
    ASSERT_OK(cukiln_call_create(runtime, operation, &call));
    for (auto& [name, dtype, sizes] : inputs) {
      const DLTensor input{
          address, {kDLCUDA, 0}, static_cast<int>(sizes.size()), dtype, sizes.data(), nullptr, 0};
      ASSERT_OK(cukiln_call_set_tensor(call, name, &input));
    }
    DLTensor output;
    ASSERT_OK(cukiln_call_layout(call, "out", &output, nullptr));
    output.data = fake_cuda::region(0);
    ASSERT_OK(cukiln_call_set_tensor(call, "out", &output));
    std::size_t bytes = 0;
    ASSERT_OK(cukiln_call_workspace_bytes(call, nullptr, &bytes));
    ASSERT_OK(cukiln_call_set_workspace(call, fake_cuda::region(1), bytes));
    ASSERT_OK(cukiln_call_run(call, nullptr));
  };
  constexpr DLDataType kE4m3{kDLFloat8_e4m3fn, 8, 1}, kF32{kDLFloat, 32, 1}, kBf16{kDLBfloat, 16, 1},
      kI32{kDLInt, 32, 1};
  run("gemm.fp8",
      {{"a", kE4m3, {3, 128}}, {"b", kE4m3, {8, 128}}, {"a_scale", kF32, {3, 1}}, {"b_scale", kF32, {1, 1}}});
  run("attention.paged_decode", {{"q", kBf16, {2, 4, 64}},
                                 {"k_cache", kBf16, {5, 16, 2, 64}},
                                 {"v_cache", kBf16, {5, 16, 2, 64}},
                                 {"block_tables", kI32, {2, 2}},
                                 {"seq_lens", kI32, {2}}});
  EXPECT_EQ(launches.size(), 2U);
}

TEST_F(CApi, RefusesAWrongCallAndLaunchesNothing) {
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "out is missing");
  add_outputs();
  EXPECT_REFUSED(cukiln_call_set_option(call, "fmt", "e9"), "fmt is 'e9'; expected one of e4m3");
  EXPECT_REFUSED(cukiln_call_set_integer(call, "round_sf", 2), "round_sf is '2'; expected true or false");
  EXPECT_REFUSED(cukiln_call_set_real(call, "num_per_channels", 0.5), "num_per_channels is '0.5");
  EXPECT_REFUSED(cukiln_call_set_integer(call, "hidden", 64), "hidden is read from the tensors");
  EXPECT_REFUSED(cukiln_call_set_tensor(call, "y", &x), "no tensor 'y'; it has x");
  shape[0] = 34;
  ASSERT_OK(cukiln_call_set_tensor(call, "x", &x));
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "out has shape .33, 256.; expected .34, 256.");
  x.device.device_type = kDLCPU;
  EXPECT_REFUSED(cukiln_call_set_tensor(call, "x", &x), "x is on the CPU");
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "x is missing");
  EXPECT_TRUE(launches.empty());
}

TEST_F(CApi, AnAddressThatMovesOntoAnOutputIsRefused) {
  add_outputs();
  ASSERT_OK(cukiln_call_run(call, nullptr));
  x.data = fake_cuda::region(0);
  ASSERT_OK(cukiln_call_set_tensor(call, "x", &x));
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "out shares memory with x");
  ASSERT_OK(cukiln_take_faults(runtime));
}

TEST_F(CApi, EveryChangeAfterARunIsSeen) {
  add_outputs();
  ASSERT_OK(cukiln_call_run(call, nullptr));
  const std::string aligned = launches.back().symbol;
  CUstream stream = fake_cuda::create_stream(fake_cuda::create_context(0));
  ASSERT_OK(cukiln_call_run(call, stream));
  EXPECT_EQ(launches.back().config.hStream, stream);

  const auto run_with = [&](std::uint64_t byte_offset, void* data) {
    x.byte_offset = byte_offset;
    x.data = data;
    EXPECT_EQ(outcome(cukiln_call_set_tensor(call, "x", &x)), "ok");
    return cukiln_call_run(call, nullptr);
  };
  ASSERT_OK(run_with(2, address));
  EXPECT_NE(launches.back().symbol, aligned);
  ASSERT_OK(run_with(512, address));
  EXPECT_EQ(launches.back().symbol, aligned);
  EXPECT_REFUSED(run_with(1, address), "x is aligned to 1 bytes");
  ASSERT_OK(run_with(0, address));
  EXPECT_REFUSED(run_with(0, nullptr), "x has a null address");
  ASSERT_OK(run_with(0, address));
  shape[0] = 34;
  EXPECT_REFUSED(run_with(0, address), "out has shape");
  shape[0] = 33;
  ASSERT_OK(run_with(0, address));
  ASSERT_OK(cukiln_call_set_integer(call, "num_per_channels", 64));
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "out_sf has shape");
  ASSERT_OK(cukiln_call_set_integer(call, "num_per_channels", 128));
  ASSERT_OK(cukiln_call_run(call, nullptr));
  ASSERT_OK(cukiln_call_set_tensor(call, "out", nullptr));
  EXPECT_REFUSED(cukiln_call_run(call, nullptr), "out is missing");
}

TEST_F(CApi, ABundleServesAFrozenRuntime) {
  scratch.write("fill.cu", kFill);
  const std::string manifest = scratch.write(
      "m.json", R"({"archs": ["sm_90a"], "kernels": [{"source": "fill.cu", "kernel": "fill<int>"}]})");
  const std::string bundle = scratch / "kernels.bundle";
  cukiln_report report = CUKILN_REPORT_INIT;
  ASSERT_OK(cukiln_precompile(runtime, manifest.c_str(), bundle.c_str(), &report));
  EXPECT_EQ(report.compiled, 1U);

  ASSERT_OK(create_runtime("cache_dir="));
  ASSERT_OK(cukiln_preload(runtime, bundle.c_str(), -1, &report));
  EXPECT_EQ(report.loaded, 1U);
  ASSERT_OK(cukiln_freeze(runtime, CUKILN_FREEZE_FORBID_LOADS));
  EXPECT_EQ(cukiln_kernel_load(runtime, source, "fill<long>", nullptr, &kernel), CUKILN_ERROR_FROZEN);
  EXPECT_THAT(cukiln_error_manifest_entry(), HasSubstr("fill<long>"));
  cukiln_template_destroy(source);
  ASSERT_OK(cukiln_template_from_file((scratch / "fill.cu").c_str(), nullptr, &source));
  ASSERT_OK(cukiln_kernel_load(runtime, source, "fill<int>", nullptr, &kernel));
  EXPECT_EQ(counter("compiles"), 0U);

  ASSERT_OK(cukiln_freeze(runtime, CUKILN_FREEZE_WARN_ONLY));
  ASSERT_OK(cukiln_compile(runtime, source, "fill<short>", "sm_80"));
  EXPECT_THAT(log, HasSubstr("fill<short>"));
}

TEST_F(CApi, PrecompileListsFailuresAndCompilesTheRest) {
  scratch.write("fill.cu", kFill);
  const std::string manifest = scratch.write(
      "m.json",
      R"({"archs": ["sm_80"], "kernels": [{"source": "fill.cu", "kernel": ["absent", "fill<int>"]}]})");
  cukiln_report report = CUKILN_REPORT_INIT;
  EXPECT_REFUSED(cukiln_precompile(runtime, manifest.c_str(), nullptr, &report), "absent for sm_80");
  EXPECT_EQ(report.failed, 1U);
  EXPECT_EQ(report.compiled, 1U);
}

TEST(DLPack, EveryDTypeAndLayoutSurvivesTheRoundTrip) {
  char memory[64];
  for (int index = 0; index <= static_cast<int>(DType::boolean); ++index) {
    TensorView view(memory, static_cast<DType>(index), {2, 3}, {1, 4});
    view.device = 2;
    DLTensor tensor = to_dlpack(view);
    tensor.byte_offset = 16;
    EXPECT_EQ(tensor.dtype.bits, 8 * size_of(view.dtype));
    const TensorView back = from_dlpack(tensor);
    EXPECT_EQ(back.dtype, view.dtype);
    EXPECT_EQ(back.data, memory + 16);
    EXPECT_EQ(back.device, 2);
    EXPECT_THAT(back.strides, ::testing::ElementsAreArray(view.strides));
  }
}

TEST(CApiOperations, ALibraryThatCannotBeLoadedIsNamed) {
  EXPECT_EQ(cukiln_load_operations("/absent/libengine.so"), CUKILN_ERROR_IO);
  EXPECT_THAT(cukiln_error_message(), ::testing::HasSubstr("/absent/libengine.so"));
  EXPECT_EQ(cukiln_load_operations(nullptr), CUKILN_ERROR_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace cukiln::test
