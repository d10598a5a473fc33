#include "fake_cuda.hpp"

#include <cstdio>
#include <cstring>
#include <deque>

struct CUctx_st {
  int device;
  unsigned long long id;
};

struct CUstream_st {
  CUcontext context;
  unsigned green_sms = 0;
  unsigned long long capture = 0;
};

struct CUkern_st {
  std::string symbol;
  int sm;
  int max_dynamic_shared[3] = {48 << 10, 48 << 10, 48 << 10};
};

namespace fake_cuda {
namespace {

constexpr int kSm[] = {90, 80, 90};

struct Objects {
  std::deque<CUctx_st> contexts;
  std::deque<CUstream_st> streams;
  std::deque<CUkern_st> kernels;
  CUcontext primary[3] = {};
  unsigned long long next_id = 1;
};

Objects& objects() {
  static auto* const all = new Objects;
  return *all;
}

thread_local CUcontext context_stack[8];
thread_local int context_depth = 0;

CUcontext current() { return context_depth == 0 ? nullptr : context_stack[context_depth - 1]; }

CUcontext new_context(int device) {
  ++driver().contexts_created[device];
  return &objects().contexts.emplace_back(CUctx_st{device, objects().next_id++});
}

/// Counts a call and runs it under the driver's lock.
template <class Body>
CUresult call(Body body) {
  ++driver().calls;
  const std::lock_guard lock(driver().mutex);
  if (driver().shut_down) return CUDA_ERROR_DEINITIALIZED;
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return CUDA_SUCCESS;
  } else {
    return body();
  }
}

/// The architecture is in a cubin's ELF flags: the low byte up to ABI version 7, the next byte after.
int architecture_of(const void* cubin) {
  const auto* header = static_cast<const unsigned char*>(cubin);
  return header[8] <= 7 ? header[48] : header[49];
}

}  // namespace

Driver& driver() {
  static auto* const state = new Driver;
  return *state;
}

CUcontext create_context(int device) {
  const std::lock_guard lock(driver().mutex);
  return new_context(device);
}

void remake_context(CUcontext context) { context->id = objects().next_id++; }

CUstream create_stream(CUcontext context) { return &objects().streams.emplace_back(CUstream_st{context}); }

CUstream create_green_stream(unsigned sm_count) {
  return &objects().streams.emplace_back(CUstream_st{create_context(0), sm_count});
}

void set_capture(CUstream stream, unsigned long long id) { stream->capture = id; }

}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuDriverGetVersion(int* version) {
  return call([&] { *version = driver().version; });
}
CUresult cuInit(unsigned) {
  return call([] { return driver().init_status; });
}
CUresult cuGetErrorName(CUresult status, const char** name) {
  return call([&] { *name = status == CUDA_ERROR_NO_DEVICE ? "CUDA_ERROR_NO_DEVICE" : "CUDA_ERROR_FAKE"; });
}
CUresult cuGetErrorString(CUresult, const char** text) {
  return call([&] { *text = "from the fake driver"; });
}
CUresult cuDeviceGetCount(int* count) {
  return call([&] { *count = 3; });
}
CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return call([&] { std::snprintf(name, length, "Fake %d", kSm[device]); });
}
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) {
  return call([&] { *bytes = size_t{1} << 30; });
}
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  return call([&] {
    *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR            ? kSm[device] / 10
             : attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT              ? 100
             : attribute == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN ? 227 << 10
                                                                                  : 0;
  });
}
CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return call([&] {
    if (objects().primary[device] == nullptr) objects().primary[device] = new_context(device);
    *context = objects().primary[device];
  });
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  return call([&] { *context = current(); });
}
CUresult cuCtxSetCurrent(CUcontext context) {
  return call([&] {
    if (context_depth > 0) --context_depth;
    if (context != nullptr) context_stack[context_depth++] = context;
  });
}
CUresult cuCtxPushCurrent(CUcontext context) {
  return call([&] { context_stack[context_depth++] = context; });
}
CUresult cuCtxPopCurrent(CUcontext* context) {
  return call([&] { *context = context_stack[--context_depth]; });
}
CUresult cuCtxGetDevice(CUdevice* device) {
  return call([&] {
    if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    *device = current()->device;
    return CUDA_SUCCESS;
  });
}
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return call([&] {
    if (context == nullptr) context = current();
    if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    *id = context->id;
    return CUDA_SUCCESS;
  });
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call([&] { *context = stream->context; });
}
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  return call([&] {
    *green = stream != nullptr && stream->green_sms != 0 ? reinterpret_cast<CUgreenCtx>(stream) : nullptr;
  });
}
CUresult cuGreenCtxGetDevResource(CUgreenCtx green, CUdevResource* resource, CUdevResourceType) {
  return call([&] { resource->sm.smCount = reinterpret_cast<CUstream>(green)->green_sms; });
}
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                              CUgraph*, const CUgraphNode**, size_t*) {
  return call([&] {
    *id = stream != nullptr ? stream->capture : 0;
    *status = *id != 0 ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  });
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode*) { return CUDA_SUCCESS; }
CUresult cuMemHostRegister(void*, size_t, unsigned) {
  return call([] { return current() != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT; });
}
CUresult cuLibraryLoadData(CUlibrary* library, const void* cubin, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  return call([&] {
    if (std::memcmp(cubin, "\177ELF", 4) != 0) return CUDA_ERROR_INVALID_IMAGE;
    ++driver().libraries_loaded;
    *library =
        reinterpret_cast<CUlibrary>(&objects().kernels.emplace_back(CUkern_st{"", architecture_of(cubin)}));
    return CUDA_SUCCESS;
  });
}
CUresult cuLibraryUnload(CUlibrary) {
  return call([] { ++driver().libraries_unloaded; });
}
CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary library, const char* symbol) {
  return call([&] {
    *kernel = reinterpret_cast<CUkernel>(library);
    (*kernel)->symbol = symbol;
  });
}
CUresult cuKernelGetFunction(CUfunction* function, CUkernel kernel) {
  return call([&] {
    if (current() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    *function = reinterpret_cast<CUfunction>(kernel);
    return kSm[current()->device] == kernel->sm ? CUDA_SUCCESS : CUDA_ERROR_NO_BINARY_FOR_GPU;
  });
}
CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  return call([&] {
    if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      kernel->max_dynamic_shared[device] = value;
  });
}
CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void**, void**) {
  return call([&] {
    const CUkern_st& kernel = *reinterpret_cast<CUkernel>(function);
    const CUctx_st* context = config->hStream != nullptr ? config->hStream->context : current();
    if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (kSm[context->device] != kernel.sm) return CUDA_ERROR_NO_BINARY_FOR_GPU;
    if (static_cast<int>(config->sharedMemBytes) > kernel.max_dynamic_shared[context->device]) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    if (driver().records_launches) {
      driver().launches.push_back(
          {kernel.symbol, context->device, *config, {config->attrs, config->attrs + config->numAttrs}});
    }
    return CUDA_SUCCESS;
  });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t, void*, const cuuint64_t*,
                                const cuuint64_t*, const cuuint32_t*, const cuuint32_t*,
                                CUtensorMapInterleave, CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  *map = {};
  return CUDA_SUCCESS;
}

// The runtime looks these up when it opens a driver, but no test of the fake may reach them.
#define UNSUPPORTED(name) UNSUPPORTED_AS(name)
#define UNSUPPORTED_AS(name)                \
  CUresult unsupported_##name() asm(#name); \
  CUresult unsupported_##name() { return CUDA_ERROR_NOT_SUPPORTED; }
UNSUPPORTED(cuCtxSynchronize)
UNSUPPORTED(cuLibraryGetGlobal)
UNSUPPORTED(cuOccupancyMaxActiveBlocksPerMultiprocessor)
UNSUPPORTED(cuOccupancyMaxActiveClusters)
UNSUPPORTED(cuMemAlloc)
UNSUPPORTED(cuMemFree)
UNSUPPORTED(cuMemGetInfo)
UNSUPPORTED(cuMemcpyAsync)
UNSUPPORTED(cuMemsetD8Async)
UNSUPPORTED(cuStreamCreate)
UNSUPPORTED(cuStreamDestroy)
UNSUPPORTED(cuStreamSynchronize)
UNSUPPORTED(cuStreamBeginCapture)
UNSUPPORTED(cuStreamEndCapture)
UNSUPPORTED(cuGraphInstantiateWithFlags)
UNSUPPORTED(cuGraphLaunch)
UNSUPPORTED(cuGraphDestroy)
UNSUPPORTED(cuGraphExecDestroy)
