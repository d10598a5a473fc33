// Kernels whose time is known, for the timer's tests and its benchmark.
#pragma once

#include <dlfcn.h>

#include <cukiln/cukiln.hpp>
#include <cukiln/detail/text.hpp>
#include <cukiln/timer.hpp>

namespace cukiln::test {

inline Specialization known_kernel(const char* name) {
  static const Template source = Template::from_string(R"(
    __device__ unsigned long long now() {
      unsigned long long ns;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
      return ns;
    }
    __global__ void spin(long long ns) {
      for (const auto start = now(); now() - start < ns;) {}
    }
    // Each load waits for the last, so the time tells whether the data came from L2.
    __global__ void read_zeros(int* zeros, int count) {
      int at = blockIdx.x * blockDim.x + threadIdx.x;
      while (at < count) at += __ldcg(zeros + at) + gridDim.x * blockDim.x;
      if (at < 0) *zeros = at;
    }
    __global__ void count_up(int* counter, int* highest) { *highest = max(*highest, ++*counter); })");
  return source.specialize(name);
}

/// A toolkit library such as "libcudart", of the driver's major version or else 12. Null if there is none.
inline void* open_toolkit_library(const std::string& name) {
  for (const int major : {driver_version() / 1000, 12}) {
    for (const char* folder : {"", "/usr/local/cuda/lib64/"}) {
      if (void* handle = ::dlopen(detail::concat(folder, name, ".so.", major).c_str(), RTLD_NOW))
        return handle;
    }
  }
  return nullptr;
}

template <class... Arguments>
int call_library(void* library, const char* name, Arguments... arguments) {
  void* function = library != nullptr ? ::dlsym(library, name) : nullptr;
  return function != nullptr ? reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) : -1;
}

/// The spin kernel by each way to launch it.
class Spinner {
 public:
  explicit Spinner(Runtime& runtime) : kernel_(runtime.kernel(known_kernel("spin"))) {
    const BinaryPtr binary = runtime.compile(known_kernel("spin"), device_of().target);
    void* library = nullptr;
    call_library(cudart_, "cudaLibraryLoadData", &library, binary->cubin.data(), nullptr, nullptr, 0U,
                 nullptr, nullptr, 0U);
    call_library(cudart_, "cudaLibraryGetKernel", &runtime_kernel_, library, binary->symbol.c_str());
  }

  /// It takes CUDA 12.8's runtime or a later one to launch a cubin.
  bool has_runtime_api() const { return runtime_kernel_ != nullptr; }

  Workload by_driver_api(long long us) const {
    return {[this, us](Stream stream) { kernel_.launch({.stream = stream}, us * 1000); }};
  }
  Workload by_runtime_api(long long us) const {
    return {[this, us](Stream stream) {
      struct Dimensions {
        unsigned x = 1, y = 1, z = 1;
      };
      long long ns = us * 1000;
      void* arguments[] = {&ns};
      const int status = call_library(cudart_, "cudaLaunchKernel", runtime_kernel_, Dimensions{},
                                      Dimensions{}, arguments, std::size_t{0}, stream);
      detail::require(status == 0, "cudaLaunchKernel returned ", status);
    }};
  }
  Workload by_graph(long long us) const {
    const Graph graph(stream_, [&] { by_driver_api(us).run(stream_); });
    return {[graph](Stream stream) { graph.launch(stream); }};
  }

 private:
  OwnedStream stream_;
  Kernel kernel_;
  void* cudart_ = open_toolkit_library("libcudart");
  void* runtime_kernel_ = nullptr;
};

}  // namespace cukiln::test
