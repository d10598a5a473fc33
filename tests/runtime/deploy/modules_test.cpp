// Kernels that share a module, linked sources, nvcc and given cubins, on the fake driver.
#include "tests/runtime/deploy/deploy_test.hpp"
#include "tests/runtime/driver/fake/fake_cuda.hpp"
#include "tests/runtime/support/stored_value.hpp"

namespace cukiln::test {
namespace {

constexpr const char* counting = R"(
  struct Tag {};
  __device__ Tag tag;
  __device__ int counter;
  __device__ int table[2] = {1, 2};
  __noinline__ __device__ void bump(int by) { counter += by; }
  __global__ void reset() { counter = 0; }
  __global__ void report(int* p) { *p = counter; }
  template <int N> __global__ void count() { bump(N); }
  template <int N> __global__ void apart(int* p, Tag** q) { *p = table[*p] + N; *q = &tag; }
)";
constexpr const char* library =
    "extern __device__ int hook(int);\ntemplate <int N> __global__ void apply(int* x) { *x = hook(*x) + N; }";

class Modules : public DeployTest {
 protected:
  Modules() { cuCtxSetCurrent(nullptr); }
  int libraries() const { return fake_cuda::driver().libraries_loaded - libraries_before_; }

  /// Records the request, builds that manifest, and asks a host with no compiler.
  BinaryPtr served_from_its_recording(const Specialization& wanted) {
    Runtime(with({.record = dir / "recorded.json"})).compile(wanted, hopper());
    Runtime builder(with({.cache_dir = ""}));
    EXPECT_TRUE(precompile(builder, read(dir / "recorded.json"), {.bundle = bundle}).failures.empty());
    Runtime serving(server({.on_miss = OnMiss::fail, .nvcc = dir / "no-nvcc"}));
    preload(serving, bundle);
    freeze(serving, {.forbid_loads = true});
    serving.kernel(wanted);
    return serving.compile(wanted, hopper());
  }

 private:
  const int libraries_before_ = fake_cuda::driver().libraries_loaded;
};

TEST_F(Modules, PlainKernelsOfOneTemplateAreOneModule) {
  const DeviceScope scope(0);
  for (const char* name : {"reset", "report"})
    runtime.kernel(Template::from_string(counting).specialize(name));
  EXPECT_EQ(libraries(), 1);
  runtime.kernel(Template::from_string(counting, {.defines = {"OTHER"}}).specialize("reset"));
  EXPECT_EQ(libraries(), 2);
}

TEST_F(Modules, InstantiationsThatWouldSplitAVariableAreRefusedInEitherOrder) {
  const DeviceScope scope(0);
  const Template source = Template::from_string(counting);
  for (const auto& [first, second] :
       {std::pair("count<1>", "count<2>"), {"reset", "count<1>"}, {"count<1>", "reset"}}) {
    Runtime own(with());
    own.kernel(source.specialize(first));
    const Specialization splitting = source.specialize(second);
    EXPECT_TRUE(fails_with([&] { own.kernel(splitting); }, ErrorCode::invalid_argument,
                           {first, second, "'counter'", "`kernels`"}));
  }
}

TEST_F(Modules, ThoseThatReachOnlyTablesAndTagsAreNot) {
  const DeviceScope scope(0);
  for (const char* name : {"reset", "apart<1>", "apart<2>"})
    EXPECT_NO_THROW(runtime.kernel(Template::from_string(counting).specialize(name)));
}

TEST_F(Modules, ListedKernelsComeFromOneCompileAndShareWithPlainOnes) {
  const DeviceScope scope(0);
  const Template source =
      Template::from_string(counting, {.kernels = {"count<1>", "count< 2 >", "apart<1>"}});
  EXPECT_EQ(runtime.kernel(source.specialize("count", 2)).binary().symbol, "_Z5countILi2EEvv");
  EXPECT_EQ(runtime.kernel(source.specialize("count", 1)).binary().symbol, "_Z5countILi1EEvv");
  EXPECT_THAT(runtime.kernel(source.specialize("apart", 1)).binary().resources.parameter_bytes,
              ::testing::ElementsAre(8, 8));
  EXPECT_EQ(runtime.counters().compiles, 1U);
  runtime.kernel(source.specialize("report"));
  EXPECT_EQ(libraries(), 1);
  EXPECT_EQ(served_from_its_recording(source.specialize("count", 2))->symbol, "_Z5countILi2EEvv");
}

TEST_F(Modules, AUsersFunctionIsLinkedIntoALibrarysKernelWhichIsCompiledOnce) {
  const DeviceScope scope(0);
  for (const std::vector<std::string>& options : {std::vector<std::string>(), {"-dlto"}}) {
    Runtime own(with());
    const auto linked = [&](const char* value) {
      const Template hook = Template::from_string(
          "#define NAME <v.h>\n#include NAME\n__device__ int hook(int) { return 0x5a5a0000 + V; }",
          {.headers = {{"v.h", value}}});
      return Template::from_string(library, {.options = options, .link = {hook}}).specialize("apply", 0);
    };
    EXPECT_EQ(stored_value(own.compile(linked("#define V 1"), hopper())), 1);
    const BinaryPtr second = own.compile(linked("#define V 2"), hopper());
    EXPECT_EQ(stored_value(second), 2);
    EXPECT_EQ(second->cubin.find("_Z4hooki") == std::string::npos, !options.empty())
        << "only -dlto inlines it";
    EXPECT_EQ(own.counters().compiles, 3U);
    EXPECT_EQ(Runtime(with()).compile(linked("#define V 1"), hopper())->origin, Origin::disk);
    EXPECT_EQ(stored_value(served_from_its_recording(linked("#define V 3"))), 3);
  }
}

TEST_F(Modules, AFunctionThatIsStillUndefinedIsNamed) {
  for (const std::vector<std::string>& options : {std::vector<std::string>(), {"-rdc=true"}, {"-dlto"}}) {
    const Specialization kernel = Template::from_string(library, {.options = options}).specialize("apply", 0);
    EXPECT_TRUE(fails_with([&] { runtime.compile(kernel, hopper()); }, ErrorCode::compile_failed,
                           {"kernel.cu(1)", "hook(int)", "`link`"}));
  }
}

TEST_F(Modules, ACubinFromElsewhereIsFoundByNameAndCheckedLikeAnyOther) {
  const DeviceScope scope(0);
  const char* text =
      "namespace ns { template <class T, unsigned N> __global__ void put(T* x, char) { *x = N; } }";
  const std::string cubin =
      runtime.compile(Template::from_string(text).specialize("ns::put<float, 3>"), Target::parse("sm_90"))
          ->cubin;
  const Template given = Template::from_file(dir.write("k.cubin", cubin));
  Runtime serving(server({.on_miss = OnMiss::fail}));
  const Kernel put = serving.kernel(given.specialize("ns::put", DType::f32, 3));
  EXPECT_EQ(put.binary().origin, Origin::given);
  float* pointer = nullptr;
  EXPECT_NO_THROW(put.launch({}, pointer, 'c'));
  EXPECT_TRUE(fails_with([&] { put.launch({}, pointer, 1); }, ErrorCode::signature_mismatch));
  EXPECT_TRUE(fails_with([&] { serving.kernel(given.specialize("put")); }, ErrorCode::unknown_kernel,
                         {"ns::put<float,3>"}));
  EXPECT_TRUE(fails_with([&] { serving.compile(given.specialize(put.binary().symbol), ampere()); },
                         ErrorCode::unsupported_target, {"sm_90", "sm_80"}));
  EXPECT_TRUE(fails_with([&] { serving.kernel(Template::from_cubin(cubin.substr(0, 200)).specialize("k")); },
                         ErrorCode::invalid_file));
  EXPECT_TRUE(served_from_its_recording(Template::from_cubin(cubin).specialize("ns::put<float,3>"))->cubin ==
              cubin);
}

TEST_F(Modules, NvccTakesHostCodeAndIsNeverChosenSilently) {
  const DeviceScope scope(0);
  const std::string path = dir.write("mixed file.cu", R"(
    #include <stdexcept>
    #include <vector>
    namespace { template <int V> __global__ void k(int* p) { *p = 0x5a5a0000 + V; } }
    void run(std::vector<int*> all) { if (all.empty()) throw std::runtime_error("none"); k<1><<<1, 1>>>(all[0]); })");
  EXPECT_TRUE(fails_with([&] { runtime.compile(Template::from_file(path).specialize("k", 1), hopper()); },
                         ErrorCode::compile_failed, {"nvcc"}));
  const Template source = Template::from_file(path, {.compiler = Compiler::nvcc});
  EXPECT_TRUE(fails_with(
      [&] { Runtime(with({.nvcc = dir / "absent"})).compile(source.specialize("k", 2), hopper()); },
      ErrorCode::nvrtc_missing, {"CUKILN_NVCC"}));
  BinaryPtr binary;
  try {
    binary = runtime.compile(source.specialize("k", 2), hopper());
  } catch (const Error& error) {
    if (error.code() != ErrorCode::nvrtc_missing) throw;
    GTEST_SKIP() << error.what();
  }
  EXPECT_THAT(binary->symbol, HasSubstr("1kILi2EE"));
  EXPECT_TRUE(served_from_its_recording(source.specialize("k", 2))->cubin == binary->cubin);
  EXPECT_TRUE(fails_with([&] { runtime.compile(source.specialize("j"), hopper()); },
                         ErrorCode::unknown_kernel, {"k at " + path}));
}

}  // namespace
}  // namespace cukiln::test
