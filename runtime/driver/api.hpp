// libcuda, opened on first need.
#pragma once

#include <cuda.h>

#include <string>
#include <string_view>

// cuda.h maps each name to its current version, such as cuMemAlloc_v2, before it is looked up.
#define CUKILN_DRIVER_FUNCTIONS(X)               \
  X(cuInit)                                      \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuDeviceGetCount)                            \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceTotalMem)                            \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuCtxGetCurrent)                             \
  X(cuCtxSetCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuCtxPopCurrent)                             \
  X(cuCtxGetDevice)                              \
  X(cuCtxGetId)                                  \
  X(cuCtxSynchronize)                            \
  X(cuLibraryLoadData)                           \
  X(cuLibraryUnload)                             \
  X(cuLibraryGetKernel)                          \
  X(cuLibraryGetGlobal)                          \
  X(cuKernelGetFunction)                         \
  X(cuKernelSetAttribute)                        \
  X(cuLaunchKernelEx)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuTensorMapEncodeTiled)                      \
  X(cuMemAlloc)                                  \
  X(cuMemFree)                                   \
  X(cuMemHostRegister)                           \
  X(cuThreadExchangeStreamCaptureMode)           \
  X(cuMemGetInfo)                                \
  X(cuMemcpyAsync)                               \
  X(cuMemsetD8Async)                             \
  X(cuStreamCreate)                              \
  X(cuStreamDestroy)                             \
  X(cuStreamGetCtx)                              \
  X(cuStreamSynchronize)                         \
  X(cuStreamBeginCapture)                        \
  X(cuStreamEndCapture)                          \
  X(cuGraphInstantiateWithFlags)                 \
  X(cuGraphLaunch)                               \
  X(cuGraphDestroy)                              \
  X(cuGraphExecDestroy)

namespace cukiln::driver {

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define CUKILN_DECLARE(name) decltype(&::name) name = nullptr;
  CUKILN_DRIVER_FUNCTIONS(CUKILN_DECLARE)
#undef CUKILN_DECLARE
  /// The form that every driver has; later headers declare only a later one.
  CUresult (*cuStreamGetCaptureInfo_v2)(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                        const CUgraphNode**, std::size_t*) = nullptr;
  /// Both are null before CUDA 12.4, which has no green contexts.
  decltype(&::cuStreamGetGreenCtx) cuStreamGetGreenCtx = nullptr;
  decltype(&::cuGreenCtxGetDevResource) cuGreenCtxGetDevResource = nullptr;
};

/// Opens and starts the driver once. Throws no_gpu or driver_too_old, each time with the reason.
const Api& api();

/// A driver function that is not in the table, by its exact exported name.
void* symbol(const char* name);

/// "13.0" for 13000.
std::string cuda_version_text(int version);

[[noreturn]] void fail(CUresult status, std::string_view action);

inline void check(CUresult status, std::string_view action) {
  if (status != CUDA_SUCCESS) fail(status, action);
}

}  // namespace cukiln::driver
