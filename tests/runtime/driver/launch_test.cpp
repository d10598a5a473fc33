// Every kind of launch, on a real GPU.
#include <cuda.h>
#include <dlfcn.h>

#include <cukiln/runtime.hpp>
#include <cukiln/tensor_map.hpp>
#include <cukiln/testing/gtest.hpp>
#include <numeric>
#include <thread>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/scratch.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kLaunchSource = R"cuda(
#include <cukiln/device/types.cuh>
__constant__ int offset;
namespace model { __device__ int table[4]; }

template <int kValue> __global__ void put(int* out) { out[blockIdx.x] = kValue; }
template <int> __global__ void add_variables(int* out) { out[threadIdx.x] = offset + model::table[threadIdx.x]; }
template <int kWords> __global__ void __launch_bounds__(128) through_shared(int* out) {
  extern __shared__ int words[];
  for (int i = threadIdx.x; i < kWords; i += blockDim.x) words[i] = i;
  __syncthreads();
  out[0] = words[kWords - 1];
}
template <int> __global__ void meet(int* arrived, int* out) {
  atomicAdd(arrived, 1);
  while (atomicAdd(arrived, 0) < gridDim.x) {}
  out[blockIdx.x] = atomicAdd(arrived, 0);
}
template <int> __global__ void cluster_rank(int* out) { asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(out[blockIdx.x])); }
template <int> __global__ void increment_after_wait(int* out) {
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
  out[0] += 1;
}
template <int> __global__ void copy_tile(const __grid_constant__ cukiln::TensorMap map, int* out) {
  __shared__ alignas(128) int tile[8];
  __shared__ unsigned long long barrier;
  const unsigned to = __cvta_generic_to_shared(tile), done = __cvta_generic_to_shared(&barrier);
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" :: "r"(done));
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 32;" :: "r"(done));
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {4, 1}], [%2];"
               :: "r"(to), "l"(&map), "r"(done) : "memory");
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], 0; @!p bra again; }"
               :: "r"(done) : "memory");
  for (int i = 0; i < 8; ++i) out[i] = tile[i];
}
)cuda";

template <class Function>
Function driver_function(const char* name) {
  return reinterpret_cast<Function>(::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name));
}

class LaunchGpu : public testing::GpuTest {
 protected:
  Kernel kernel(const char* name, int argument = 0) {
    return runtime.kernel(source.specialize(name, argument));
  }
  static DeviceBuffer zeros(std::size_t count) { return DeviceBuffer(std::vector<int>(count)); }

  ScratchDir cache;
  Runtime runtime{{.cache_dir = cache.path()}};
  Template source = Template::from_string(kLaunchSource);
};

class HopperLaunchGpu : public LaunchGpu {
 protected:
  void SetUp() override {
    CUKILN_SKIP_WITHOUT_GPU();
    if (device_of().target.sm() < 90) GTEST_SKIP() << "needs sm_90";
  }
};

TEST(LaunchSource, CompilesForHopper) {
  Runtime runtime;
  const BinaryPtr binary = runtime.compile(Template::from_string(kLaunchSource).specialize("copy_tile", 0),
                                           Target::parse("sm_90a"));
  EXPECT_EQ(binary->resources.parameter_bytes, (std::vector<std::uint32_t>{sizeof(TensorMap), sizeof(int*)}));
}

TEST(TensorMap, NamesWhatIsWrongWithATensor) {
  alignas(16) static char memory[32];
  const auto refused = [](const TensorView& tensor, std::initializer_list<int> box, std::string_view cause) {
    return fails_with([&] { make_tensor_map(tensor, box); }, ErrorCode::invalid_argument, {cause});
  };
  EXPECT_TRUE(refused({memory, DType::f32, {4, 8}}, {4}, "a box size for each"));
  EXPECT_TRUE(refused({memory + 4, DType::f32, {4, 8}}, {4, 8}, "address"));
  EXPECT_TRUE(refused({memory, DType::f32, {4, 7}}, {4, 4}, "axis 0 has 28"));
  EXPECT_TRUE(refused({memory, DType::f32, {4, 8}}, {300, 4}, "300"));
}

TEST_F(LaunchGpu, UsesMoreThan48KiBOfSharedMemory) {
  constexpr int kWords = 24000;
  const DeviceBuffer out = zeros(1);
  const Kernel through_shared = kernel("through_shared", kWords);
  const LaunchConfig config{.block = 128, .shared_bytes = kWords * sizeof(int)};
  through_shared.launch(config, out.data());
  EXPECT_EQ(out.to_vector<int>()[0], kWords - 1);
  EXPECT_GE(through_shared.max_blocks_per_sm(config), 1);
  EXPECT_LT(through_shared.max_blocks_per_sm(config), through_shared.max_blocks_per_sm({.block = 128}));
}

TEST_F(LaunchGpu, ReadsTheResourcesThatTheDriverReports) {
  const Kernel through_shared = kernel("through_shared", 8);
  const auto attribute = [&](CUfunction_attribute which) {
    int value = -1;
    driver_function<decltype(&cuKernelGetAttribute)>("cuKernelGetAttribute")(
        &value, which, static_cast<CUkernel>(through_shared.native_handle()), 0);
    return value;
  };
  const KernelResources& resources = through_shared.binary().resources;
  EXPECT_EQ(resources.registers, attribute(CU_FUNC_ATTRIBUTE_NUM_REGS));
  EXPECT_EQ(resources.static_shared_bytes, attribute(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES));
  EXPECT_EQ(resources.max_threads, attribute(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK));
}

TEST_F(LaunchGpu, SetsConstantAndDeviceVariables) {
  const DeviceBuffer out = zeros(4);
  const Kernel add = kernel("add_variables");
  const int offset = 100;
  const int table[] = {1, 2, 3, 4};
  add.set_variable("offset", &offset, sizeof offset);
  add.set_variable("model::table", table, sizeof table);
  add.launch({.block = 4}, out.data());
  EXPECT_EQ(out.to_vector<int>(), (std::vector{101, 102, 103, 104}));
  EXPECT_TRUE(fails_with([&] { add.variable("absent"); }, ErrorCode::invalid_argument, {"absent"}));
  EXPECT_TRUE(fails_with([&] { add.set_variable("offset", table, sizeof table); },
                         ErrorCode::invalid_argument, {"16"}));
}

TEST_F(LaunchGpu, LaunchesCooperatively) {
  const int blocks = device_of().sm_count;
  const DeviceBuffer arrived = zeros(1);
  const DeviceBuffer out = zeros(blocks);
  const Kernel meet = kernel("meet");
  meet.launch({.grid = blocks, .cooperative = true}, arrived.data(), out.data());
  EXPECT_EQ(out.to_vector<int>(), std::vector(blocks, blocks));
  EXPECT_TRUE(
      fails_with([&] { meet.launch({.grid = 1 << 20, .cooperative = true}, arrived.data(), out.data()); },
                 ErrorCode::driver_failed, {"COOPERATIVE_LAUNCH_TOO_LARGE"}));
}

TEST_F(LaunchGpu, LoadedStoredAndUncompiledVariantsAllWorkInCapture) {
  const DeviceBuffer out = zeros(3);
  const OwnedStream stream;
  kernel("put", 1);
  Runtime({.cache_dir = cache.path()}).compile(source.specialize("put", 2), device_of().target);
  const Graph graph(stream, [&] {
    for (int value = 1; value <= 3; ++value) {
      runtime.kernel(source.specialize("put", value), stream)
          .launch({.stream = stream}, static_cast<int*>(out.data()) + value - 1);
    }
  });
  EXPECT_EQ(out.to_vector<int>(), (std::vector{0, 0, 0}));
  graph.launch(stream);
  EXPECT_EQ(out.to_vector<int>(), (std::vector{1, 2, 3}));
  EXPECT_EQ(runtime.counters().disk_hits, 1);
}

TEST_F(LaunchGpu, LaunchesFromAThreadWithNoContext) {
  const DeviceBuffer out = zeros(1);
  const Kernel put = kernel("put", 7);
  std::thread([&] { put.launch({}, out.data()); }).join();
  EXPECT_EQ(out.to_vector<int>()[0], 7);
}

TEST_F(LaunchGpu, SharesMemoryAndStreamsWithTheRuntimeApi) {
  const CompilerInfo nvrtc = runtime.compiler_info();
  const std::string path = std::filesystem::path(nvrtc.path)
                               .replace_filename("libcudart.so." + std::to_string(nvrtc.version / 1000));
  void* cudart = ::dlopen(path.c_str(), RTLD_NOW);
  if (cudart == nullptr) GTEST_SKIP() << "no " << path;
  const auto call = [cudart](const char* name, auto... arguments) {
    return reinterpret_cast<int (*)(decltype(arguments)...)>(::dlsym(cudart, name))(arguments...);
  };
  void* memory = nullptr;
  Stream stream = nullptr;
  int value = 0;
  ASSERT_EQ(call("cudaMalloc", &memory, sizeof value), 0);
  ASSERT_EQ(call("cudaStreamCreate", &stream), 0);
  kernel("put", 7).launch({.stream = stream}, memory);
  constexpr int kDeviceToHost = 2;
  EXPECT_EQ(call("cudaMemcpyAsync", &value, memory, sizeof value, kDeviceToHost, stream), 0);
  EXPECT_EQ(call("cudaStreamSynchronize", stream), 0);
  EXPECT_EQ(value, 7);
}

TEST_F(LaunchGpu, OutlivesTheContextsItRanIn) {
  constexpr int kWords = 24000;
  const Kernel through_shared = kernel("through_shared", kWords);
  const auto run = [&] {
    const DeviceBuffer out = zeros(1);
    through_shared.launch({.block = 128, .shared_bytes = kWords * sizeof(int)}, out.data());
    return out.to_vector<int>()[0];
  };
  for (int round = 0; round < 2; ++round) {
    CUcontext context = nullptr;
    ASSERT_EQ(driver_function<CUresult (*)(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2")(&context, 0, 0),
              CUDA_SUCCESS);
    EXPECT_EQ(run(), kWords - 1);
    ASSERT_EQ(driver_function<CUresult (*)(CUcontext)>("cuCtxDestroy_v2")(context), CUDA_SUCCESS);
    EXPECT_EQ(run(), kWords - 1);
  }
}

TEST_F(LaunchGpu, RunsInTheStreamsContextWhenAnotherIsCurrent) {
  const auto create = driver_function<CUresult (*)(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2");
  const auto push = driver_function<CUresult (*)(CUcontext)>("cuCtxPushCurrent_v2");
  const auto pop = driver_function<CUresult (*)(CUcontext*)>("cuCtxPopCurrent_v2");
  for (const bool captured : {false, true}) {
    const int value = captured ? 11 : 12;
    const Kernel put = kernel("put", value);
    CUcontext other = nullptr;
    ASSERT_EQ(create(&other, 0, 0), CUDA_SUCCESS);
    {
      const OwnedStream stream;
      const DeviceBuffer out = zeros(1);
      synchronize(nullptr);
      const auto launch_from_the_first = [&] {
        pop(&other);
        put.launch({.stream = stream}, out.data());
        push(other);
      };
      captured ? Graph(stream, launch_from_the_first).launch(stream) : launch_from_the_first();
      synchronize(stream);
      EXPECT_EQ(out.to_vector<int>()[0], value);
    }
    ASSERT_EQ(driver_function<CUresult (*)(CUcontext)>("cuCtxDestroy_v2")(other), CUDA_SUCCESS);
  }
}

TEST_F(LaunchGpu, OutlivesAResetOfThePrimaryContext) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto run = [this] {
    const Kernel put = kernel("put", 7);
    for (int round = 0; round < 3; ++round) {
      {
        const DeviceBuffer out = zeros(1);
        put.launch({}, out.data());
        if (out.to_vector<int>()[0] != 7) return 1;
      }
      CUcontext primary = nullptr;
      driver_function<decltype(&cuDevicePrimaryCtxReset)>("cuDevicePrimaryCtxReset_v2")(0);
      driver_function<decltype(&cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain")(&primary, 0);
      driver_function<decltype(&cuCtxSetCurrent)>("cuCtxSetCurrent")(primary);
    }
    return 0;
  };
  EXPECT_EXIT(std::exit(run()), ::testing::ExitedWithCode(0), "");
}

TEST_F(LaunchGpu, AKernelInAStaticLetsTheProcessExitCleanly) {
  ::testing::GTEST_FLAG(death_test_style) = "threadsafe";
  const auto run = [this] {
    static Runtime lasting({.cache_dir = ""});
    static const Kernel put = lasting.kernel(source.specialize("put", 7));
    static const DeviceBuffer out = zeros(1);
    put.launch({}, out.data());
    return out.to_vector<int>()[0] == 7 ? 0 : 1;
  };
  EXPECT_EXIT(std::exit(run()), ::testing::ExitedWithCode(0), "");
}

TEST_F(HopperLaunchGpu, LaunchesClusters) {
  const DeviceBuffer out = zeros(8);
  const Kernel rank = kernel("cluster_rank");
  rank.launch({.grid = 8, .cluster = 4}, out.data());
  EXPECT_EQ(out.to_vector<int>(), (std::vector{0, 1, 2, 3, 0, 1, 2, 3}));
  EXPECT_GT(rank.max_active_clusters({.block = 32, .cluster = 4}), 0);
}

TEST_F(HopperLaunchGpu, ChainsDependentLaunches) {
  const DeviceBuffer out = zeros(1);
  const OwnedStream stream;
  const Kernel increment = kernel("increment_after_wait");
  for (int i = 0; i < 100; ++i) increment.launch({.stream = stream, .pdl = true}, out.data());
  EXPECT_EQ(out.to_vector<int>()[0], 100);
}

TEST_F(HopperLaunchGpu, CopiesATileByItsTensorMap) {
  std::vector<int> values(32);
  std::iota(values.begin(), values.end(), 0);
  const DeviceBuffer matrix(values);
  const DeviceBuffer out = zeros(8);
  kernel("copy_tile").launch({}, make_tensor_map({matrix.data(), DType::i32, {4, 8}}, {2, 4}), out.data());
  EXPECT_EQ(out.to_vector<int>(), (std::vector{12, 13, 14, 15, 20, 21, 22, 23}));
}

}  // namespace
}  // namespace cukiln::test
