// Kernels that share variables, are linked, or come from nvcc or another build, on a GPU.
#include <cukiln/cukiln.hpp>
#include <cukiln/deploy.hpp>
#include <cukiln/gpu_resources.hpp>
#include <cukiln/testing/gtest.hpp>

#include "testing/rigs/scratch.hpp"

namespace cukiln::test {
namespace {

class ModulesGpu : public testing::GpuTest {
 protected:
  /// What a kernel stores in an int that held `start`.
  static int result_of(const Kernel& kernel, int start = 0, int threads = 1) {
    const DeviceBuffer value(std::vector<int>{start});
    kernel.launch({.block = threads}, value.data());
    return value.to_vector<int>().front();
  }

  /// Checks a kernel as compiled, and again from a bundle with no compiler.
  void expect_result(const Specialization& wanted, int start, int expected, int threads = 1) {
    EXPECT_EQ(result_of(own.kernel(wanted), start, threads), expected);
    precompile(own, {{{wanted, device_of().target}}}, {.bundle = dir / "k.bundle"});
    Runtime serving({.cache_dir = "",
                     .bundles = std::vector{dir / "k.bundle"},
                     .on_miss = OnMiss::fail,
                     .nvrtc = dir / "absent",
                     .nvcc = dir / "absent"});
    EXPECT_EQ(result_of(serving.kernel(wanted), start, threads), expected);
  }

  ScratchDir dir;
  Runtime own{{.cache_dir = dir / "cache"}};
};

constexpr const char* sharing = R"(
  __device__ int counter;
  __constant__ int step;
  __global__ void reset(int*) { counter = 40; }
  __global__ void report(int* p) { *p = counter + step; }
  template <int N> __global__ void count(int*) { counter += N * step; })";

TEST_F(ModulesGpu, PlainAndListedKernelsShareTheirVariables) {
  const Template plain = Template::from_string(sharing);
  result_of(own.kernel(plain.specialize("reset")));
  EXPECT_EQ(result_of(own.kernel(plain.specialize("report"))), 40);

  const Template listed = Template::from_string(sharing, {.kernels = {"count<1>", "count<2>"}});
  const int step = 100;
  own.kernel(listed.specialize("count", 2)).set_variable("step", &step, sizeof step);
  for (const char* name : {"reset", "count<1>", "count<2>"}) result_of(own.kernel(listed.specialize(name)));
  EXPECT_EQ(result_of(own.kernel(listed.specialize("report"))), 440);
}

TEST_F(ModulesGpu, ALinkedFunctionRunsInALibrarysKernel) {
  const char* library =
      "extern __device__ int hook(int); template <int N> __global__ void apply(int* x) { *x = hook(*x) + N; "
      "}";
  const Template hook = Template::from_string("__device__ int hook(int x) { return 3 * x; }");
  expect_result(Template::from_string(library, {.link = {hook}}).specialize("apply", 1), 5, 16);
  expect_result(Template::from_string(library, {.options = {"-dlto"}, .link = {hook}}).specialize("apply", 2),
                5, 17);
}

TEST_F(ModulesGpu, CooperativeGroupsAndTheStandardLibraryGiveRightResults) {
  const Template source = Template::from_string(R"(
    #include <cooperative_groups.h>
    #include <cooperative_groups/reduce.h>
    #include <algorithm>
    #include <cmath>
    namespace cg = cooperative_groups;
    __global__ void sum(int* p) {
      const int mine = std::max(std::lround(std::sqrt(float(threadIdx.x * threadIdx.x))), 0L) + std::isinf(INFINITY);
      *p = cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), mine, cg::plus<int>());
    })");
  expect_result(source.specialize("sum"), 0, 528, 32);
}

TEST_F(ModulesGpu, ACubinForALessSpecificTargetRuns) {
  const Target general = Target::compatible_with(device_of().target.sm()).back();
  const BinaryPtr built = own.compile(
      Template::from_string("__global__ void twice(int* p) { *p *= 2; }").specialize("twice"), general);
  EXPECT_EQ(result_of(own.kernel(Template::from_cubin(built->cubin).specialize("twice")), 21), 42);
}

TEST_F(ModulesGpu, AFileWithHostCodeRunsThroughNvcc) {
  const char* text =
      "#include <vector>\ntemplate <int N> __global__ void add(int* p) { *p += N; }\nvoid "
      "run(std::vector<int*> all) { add<1><<<1, 1>>>(all[0]); }";
  try {
    expect_result(Template::from_string(text, {.compiler = Compiler::nvcc}).specialize("add", 7), 1, 8);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::nvrtc_missing) throw;
    GTEST_SKIP() << error.what();
  }
}

}  // namespace
}  // namespace cukiln::test
