// What serving costs a process: the time to load a bundle against the bare driver's, and memory. Needs a GPU.
// Each measurement is a new process of this program, which prints its figures.
#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <cukiln/cukiln.hpp>
#include <cukiln/deploy.hpp>
#include <cukiln/ops/quant.hpp>

#include "benchmarks/measure.hpp"
#include "benchmarks/norm_template.hpp"

#define BARE_DRIVER(name) driver_function<decltype(&(name))>(#name)

namespace {

using namespace cukiln;
using namespace cukiln::benchmark;

constexpr int kernel_count = 200;

template <class Function>
Function driver_function(const char* name) {
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_LAZY);
  return reinterpret_cast<Function>(::dlsym(driver, name));
}

void expect_success(CUresult status) {
  if (status != CUDA_SUCCESS)
    throw std::runtime_error(detail::concat("driver error ", static_cast<int>(status)));
}

void create_context() {
  CUcontext context = nullptr;
  expect_success(BARE_DRIVER(cuInit)(0));
  expect_success(BARE_DRIVER(cuDevicePrimaryCtxRetain)(&context, 0));
  expect_success(BARE_DRIVER(cuCtxSetCurrent)(context));
}

/// On a clock that processes share.
double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// The file holds, for each kernel, its symbol and size on a line and then its cubin.
void load_bare(const std::string& path) {
  const auto load = BARE_DRIVER(cuLibraryLoadData);
  const auto get_kernel = BARE_DRIVER(cuLibraryGetKernel);
  const auto get_function = BARE_DRIVER(cuKernelGetFunction);
  std::ifstream file(path, std::ios::binary);
  for (int number = 0; number < kernel_count; ++number) {
    std::string symbol;
    std::streamsize bytes = 0;
    (file >> symbol >> bytes).ignore();
    std::string cubin(bytes, '\0');
    file.read(cubin.data(), bytes);
    CUlibrary library = nullptr;
    CUkernel kernel = nullptr;
    CUfunction function = nullptr;
    expect_success(load(&library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    expect_success(get_kernel(&kernel, library, symbol.c_str()));
    expect_success(get_function(&function, kernel));
  }
}

/// Prints when the context was ready and when the last kernel was loaded.
void load_in_this_process(const std::string& path) {
  create_context();
  const double context_ready = now_seconds();
  std::optional<Runtime> runtime;
  if (!path.ends_with(".bundle")) {
    load_bare(path);
  } else if (preload(runtime.emplace(), path, {&ops::catalogue()}).loaded != kernel_count) {
    throw std::runtime_error("the bundle lacks kernels");
  }
  std::printf("%f %f\n", context_ready, now_seconds());
}

/// Resident MB, of all mappings or all but cuKiln's libraries.
double resident_mb(bool with_cukiln) {
  std::ifstream maps("/proc/self/smaps");
  double total = 0;
  bool counts = true;
  for (std::string line; std::getline(maps, line);) {
    if (line.find('-') < line.find(' ')) counts = with_cukiln || line.find("/libcukiln") == std::string::npos;
    if (counts && line.starts_with("Rss:")) total += std::stod(line.substr(4)) * 1024 / 1e6;
  }
  return total;
}

/// Prints the memory added by compiling, loading and launching a template and an operation.
void serve_in_this_process(const std::string& cache) {
  create_context();
  const double before = resident_mb(false);
  Runtime runtime({.cache_dir = cache});
  constexpr std::int64_t hidden = 7168;
  const DeviceBuffer x(hidden * sizeof(float));
  const DeviceBuffer y(x.size());
  const DeviceBuffer scales(x.size());
  const Template source = Template::from_string(norm_source);
  for (int number = 0; number < 8; ++number)
    runtime.kernel(source.specialize(norm_kernel(number)))
        .launch({.block = 32}, x.data(), x.data(), y.data());
  quant::per_token_cast(runtime, nullptr, {x.data(), DType::bf16, {1, hidden}}, {},
                        {y.data(), DType::e4m3, {1, hidden}}, {scales.data(), DType::f32, {1, hidden / 128}});
  synchronize(nullptr);
  std::printf("%f %f\n", before, resident_mb(true));
}

std::pair<double, double> figures_of(const char* mode, const std::string& path) {
  const test::ScratchDir dir;
  run_program({this_program(), mode, path}, dir / "figures");
  std::pair<double, double> figures;
  std::ifstream(dir / "figures") >> figures.first >> figures.second;
  return figures;
}

void report_loading(const test::ScratchDir& dir) {
  const std::string paths[] = {dir / "cubins", dir / "norm.bundle"};
  Runtime runtime({.cache_dir = dir / "cache"});
  const Manifest manifest =
      read_manifest(runtime, write_norm_manifest(dir, kernel_count, devices().front().target.name()));
  precompile(runtime, manifest, {.bundle = paths[1]});
  std::string cubins;
  for (const auto& [specialization, target] : manifest.variants) {
    const BinaryPtr binary = runtime.compile(specialization, target);
    cubins += detail::concat(binary->symbol, " ", binary->cubin.size(), "\n", binary->cubin);
  }
  dir.write("cubins", cubins);

  std::vector<double> from_start[2];
  std::vector<double> from_context[2];
  for (int run = 0; run < 6; ++run) {
    const double start = now_seconds();
    const auto [context_ready, loaded] = figures_of("--load", paths[run % 2]);
    from_start[run % 2].push_back(loaded - start);
    from_context[run % 2].push_back(loaded - context_ready);
  }
  const auto print = [](const char* from, const std::vector<double>* times, const char* target) {
    std::printf("%s to %d kernels loaded, bare driver: %.1f ms; bundle: %.1f ms; ratio %.2f%s\n", from,
                kernel_count, median(times[0]) * 1e3, median(times[1]) * 1e3,
                median(times[1]) / median(times[0]), target);
  };
  print("process start", from_start, " (target <= 1.5)");
  print("context ready", from_context, "");
}

}  // namespace

int main(int argc, char** argv) try {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  if (argc == 3) {
    std::string_view(argv[1]) == "--load" ? load_in_this_process(argv[2]) : serve_in_this_process(argv[2]);
    return 0;
  }
  const test::ScratchDir dir;
  report_loading(dir);
  const auto [before, after] = figures_of("--serve", dir / "empty-cache");
  std::printf(
      "resident with a context: %.1f MB; after compiling and launching 9 kernels: %.1f MB more (target <= "
      "20)\n",
      before, after - before);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
