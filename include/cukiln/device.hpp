// GPUs, streams and contexts. cuKiln uses the caller's context; it takes a device's primary context, the one
// that the CUDA runtime API and PyTorch use, only on a thread that has none.
#pragma once

#include <cstddef>
#include <cukiln/export.hpp>
#include <cukiln/target.hpp>
#include <string>
#include <vector>

struct CUstream_st;

namespace cukiln {

/// The same type as CUstream and cudaStream_t. Null is the default stream of the current context.
using Stream = CUstream_st*;

struct DeviceInfo {
  Target target;
  int index = 0;
  std::string name;
  int sm_count = 0;
  int max_shared_bytes = 0;
  std::size_t l2_bytes = 0;
  std::size_t memory_bytes = 0;
};

/// Whether a driver and at least one GPU are there. Never throws.
CUKILN_API bool has_gpu() noexcept;

/// Every visible GPU. Creates no context. Throws no_gpu or driver_too_old, with the reason.
CUKILN_API const std::vector<DeviceInfo>& devices();

/// The newest CUDA version that the driver supports, such as 13000; 0 without a driver. Does not start CUDA.
CUKILN_API int driver_version() noexcept;

/// The GPU that runs this stream: for the default stream the current context's, or GPU 0 without one.
CUKILN_API const DeviceInfo& device_of(Stream stream = nullptr);

/// The SMs that a stream's kernels can use: those of its green context, or else all of `device`, its GPU.
CUKILN_API int sm_count_of(Stream stream, const DeviceInfo& device);

/// Makes a GPU current for a scope. Does nothing if a context of that GPU is current already.
class CUKILN_API DeviceScope {
 public:
  explicit DeviceScope(int device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  bool pushed_ = false;
};

}  // namespace cukiln
