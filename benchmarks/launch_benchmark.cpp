// The host's cost of a warm launch and a warm operation, beside the bare driver, and the memory that cuKiln
// adds.
#include <cuda.h>
#include <cukiln/cukiln.h>
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cukiln/cukiln.hpp>
#include <cukiln/dlpack.hpp>
#include <cukiln/operation/dispatch.hpp>
#include <cukiln/ops/quant.hpp>
#include <fstream>
#include <functional>

namespace {

using cukiln::DType;
constexpr int kBatch = 300;
constexpr int kRounds = 101;
constexpr std::int64_t kHidden = 4096;
constexpr const char* kAxpy =
    "__global__ void axpy(const float* x, float* y, float a, int n) {"
    "  if (threadIdx.x < n) y[threadIdx.x] += a * x[threadIdx.x]; }";

double resident_mb() {
  long size = 0;
  long resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return static_cast<double>(resident * ::sysconf(_SC_PAGESIZE)) / 1e6;
}

template <class Function>
Function driver_function(const char* name) {
  return reinterpret_cast<Function>(::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), name));
}

struct Route {
  const char* name;
  /// The route that this one is held against, and the most that their ratio should be.
  std::size_t baseline;
  const char* target;
  std::function<void()> call;
  std::vector<double> samples_us;

  double median_us() {
    std::sort(samples_us.begin(), samples_us.end());
    return samples_us[samples_us.size() / 2];
  }
};

/// Batches take turns, and are short enough never to fill the launch queue.
void measure(std::vector<Route>& routes, cukiln::Stream stream) {
  for (int round = 0; round < kRounds; ++round) {
    for (Route& route : routes) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < kBatch; ++i) route.call();
      const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
      route.samples_us.push_back(taken.count() / kBatch);
      cukiln::synchronize(stream);
    }
  }
}

void check(cukiln_status status) {
  if (status != CUKILN_OK)
    throw cukiln::Error(static_cast<cukiln::ErrorCode>(status), cukiln_error_message());
}

/// The same launch and cast through the C interface.
void add_c_routes(std::vector<Route>& routes, cukiln::Stream stream, void** arguments,
                  const std::array<DLTensor, 3>& tensors) {
  cukiln_runtime* runtime = nullptr;
  cukiln_template* source = nullptr;
  cukiln_kernel* kernel = nullptr;
  cukiln_call* call = nullptr;
  check(cukiln_runtime_create(nullptr, &runtime));
  check(cukiln_template_from_string(kAxpy, nullptr, &source));
  check(cukiln_kernel_load(runtime, source, "axpy", stream, &kernel));
  check(cukiln_call_create(runtime, "quant.per_token_cast", &call));
  check(cukiln_call_set_option(call, "fmt", "e4m3"));
  check(cukiln_call_set_integer(call, "num_per_channels", 128));
  cukiln_template_destroy(source);
  cukiln_runtime_destroy(runtime);

  cukiln_launch_config config = CUKILN_LAUNCH_CONFIG_INIT;
  config.block[0] = 32;
  config.stream = stream;
  routes.push_back({"cukiln_kernel_launch", 0, "<= 1.15",
                    [=, kernel = std::shared_ptr<cukiln_kernel>(kernel, cukiln_kernel_destroy)] {
                      check(cukiln_kernel_launch(kernel.get(), &config, arguments, nullptr, 4));
                    }});
  const auto cast = [=, call = std::shared_ptr<cukiln_call>(call, cukiln_call_destroy), tensors = tensors,
                     offset = std::uint64_t{0}]() mutable {
    offset ^= 1 << 13;
    for (DLTensor& tensor : tensors) tensor.byte_offset = offset;
    check(cukiln_call_set_tensor(call.get(), "x", &tensors[0]));
    check(cukiln_call_set_tensor(call.get(), "out", &tensors[1]));
    check(cukiln_call_set_tensor(call.get(), "out_sf", &tensors[2]));
    check(cukiln_call_run(call.get(), stream));
  };
  routes.push_back({"cukiln_call_run, new addresses", 2, "<= 1.15", cast});
  routes.push_back(
      {"cukiln_call_run, same addresses", 2, "<= 1.15", [=] { check(cukiln_call_run(call, stream)); }});
}

}  // namespace

int main() try {
  const cukiln::OwnedStream stream;
  const cukiln::DeviceBuffer memory(std::vector<char>(1 << 20));
  char* const base = static_cast<char*>(memory.data());
  const double resident_before = resident_mb();

  cukiln::Runtime runtime;
  const cukiln::Kernel kernel = runtime.kernel(cukiln::Template::from_string(kAxpy).specialize("axpy"));
  const cukiln::TensorView x(base, DType::bf16, {1, kHidden});
  const cukiln::TensorView codes(base + (1 << 16), DType::e4m3, {1, kHidden});
  const cukiln::TensorView scales(base + (1 << 17), DType::f32, {1, kHidden / 128});
  const auto cast = [&] { cukiln::quant::per_token_cast(runtime, stream, x, {}, codes, scales); };
  cast();
  const double resident_added = resident_mb() - resident_before;

  const auto launch = driver_function<decltype(&cuLaunchKernelEx)>("cuLaunchKernelEx");
  const auto function_of = [](const cukiln::Kernel& loaded) {
    CUfunction function = nullptr;
    driver_function<decltype(&cuKernelGetFunction)>("cuKernelGetFunction")(
        &function, static_cast<CUkernel>(loaded.native_handle()));
    return function;
  };
  CUfunction function = function_of(kernel);
  void* const handle = kernel.native_handle();
  const CUlaunchConfig config{1, 1, 1, 32, 1, 1, 0, stream, nullptr, 0};
  void* y = base + (1 << 18);
  float factor = 2;
  int count = 32;
  void* arguments[] = {const_cast<char**>(&base), &y, &factor, &count};

  // What a launch costs the driver depends on the kernel, so the cast is held against its own bare launch.
  namespace kit = cukiln::kit;
  const kit::Operation& op = kit::find_operation("quant.per_token_cast");
  kit::Call call(op);
  call.values = op.parse({{"fmt", "e4m3"}, {"num_per_channels", "128"}});
  call.set_list(op.tensor("x").index, {&x, 1});
  call.set_list(op.tensor("out").index, {&codes, 1});
  call.set_list(op.tensor("out_sf").index, {&scales, 1});
  const kit::PreparedCall prepared(runtime, stream, call);
  prepared.run();
  kit::Launches launches(prepared.plan(), cukiln::device_of().sm_count, {}, false);
  op.bind(call, launches);
  const kit::Launches::Launch& bound = *launches.begin();
  CUfunction cast_function = function_of(bound.variant->kernel);
  CUlaunchConfig cast_config = config;
  cast_config.gridDimX = bound.config.grid.x;
  cast_config.blockDimX = bound.config.block.x;
  void** cast_arguments = const_cast<void**>(bound.arguments);

  std::vector<Route> routes = {
      {"cuLaunchKernelEx", 0, "", [&] { launch(&config, function, arguments, nullptr); }},
      {"Kernel::launch", 0, "<= 1.03",
       [&] { kernel.launch({.block = 32, .stream = stream}, base, y, factor, count); }},
      {"cuLaunchKernelEx of the cast", 2, "",
       [&] { launch(&cast_config, cast_function, cast_arguments, nullptr); }},
      {"the cast, prepared", 2, "<= 1.10", [&] { prepared.run(); }},
      {"quant::per_token_cast", 2, "<= 1.08", cast},
      {"cuLaunchKernelEx with a CUkernel", 0, "",
       [&] { launch(&config, static_cast<CUfunction>(handle), arguments, nullptr); }},
  };
  std::array views = {x, codes, scales};
  for (cukiln::TensorView& view : views) view.device = cukiln::device_of(stream).index;
  add_c_routes(routes, stream, arguments, {to_dlpack(views[0]), to_dlpack(views[1]), to_dlpack(views[2])});
  measure(routes, stream);

  std::printf("%s; medians of %d batches of %d calls\n", cukiln::device_of().name.c_str(), kRounds, kBatch);
  for (Route& route : routes) {
    std::printf("%-36s %6.3f us  %5.3fx  %s\n", route.name, route.median_us(),
                route.median_us() / routes[route.baseline].median_us(), route.target);
  }
  std::printf("resident memory added by a runtime with two compiled kernels: %.1f MB  <= 20\n",
              resident_added);
  return 0;
} catch (const cukiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
