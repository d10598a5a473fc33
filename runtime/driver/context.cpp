#include "runtime/driver/context.hpp"

#include <cukiln/detail/text.hpp>

namespace cukiln {
namespace {

using driver::api;
using driver::check;

CUcontext current_context() {
  CUcontext context = nullptr;
  check(api().cuCtxGetCurrent(&context), "finding the current context");
  return context;
}

// Retained on each use and never released: the count only keeps the context alive, and retaining afresh
// revives one that the application has reset.
CUcontext primary_context(int device) {
  CUcontext context = nullptr;
  check(api().cuDevicePrimaryCtxRetain(&context, device), "creating the GPU's primary context");
  return context;
}

void pop_context() {
  CUcontext popped = nullptr;
  api().cuCtxPopCurrent(&popped);
}

DeviceInfo query_device(int index) {
  const auto attribute = [index](CUdevice_attribute which) {
    int value = 0;
    check(api().cuDeviceGetAttribute(&value, which, index), "querying the GPU");
    return value;
  };
  DeviceInfo info{Target::for_gpu(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10 +
                                  attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR))};
  char name[256] = {};
  check(api().cuDeviceGetName(name, sizeof name - 1, index), "querying the GPU");
  check(api().cuDeviceTotalMem(&info.memory_bytes, index), "querying the GPU");
  info.index = index;
  info.name = name;
  info.sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  info.max_shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  info.l2_bytes = attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  return info;
}

}  // namespace

namespace driver {

CUcontext context_of(Stream stream) {
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD)
    return current_context();
  CUcontext context = nullptr;
  check(api().cuStreamGetCtx(stream, &context), "finding the stream's context");
  return context;
}

CUgreenCtx green_context_of(Stream stream) {
  CUgreenCtx green = nullptr;
  const auto query = api().cuStreamGetGreenCtx;
  return query != nullptr && query(stream, &green) == CUDA_SUCCESS ? green : nullptr;
}

CUcontext owner_of_kernels(Stream stream) {
  return green_context_of(stream) != nullptr ? primary_context(device_of(stream).index) : context_of(stream);
}

void ensure_context(int device) {
  if (current_context() == nullptr)
    check(api().cuCtxSetCurrent(primary_context(device)), "setting a context");
}

StreamScope::StreamScope(Stream stream) {
  CUcontext wanted = context_of(stream);
  if (wanted == nullptr) {
    ensure_context();
  } else if (wanted != current_context()) {
    check(api().cuCtxPushCurrent(wanted), "entering the stream's context");
    pushed_ = true;
  }
}

StreamScope::~StreamScope() {
  if (pushed_) pop_context();
}

}  // namespace driver

bool has_gpu() noexcept {
  try {
    return !devices().empty();
  } catch (const Error&) {
    return false;
  }
}

const std::vector<DeviceInfo>& devices() {
  static const auto* const all = [] {
    int count = 0;
    check(api().cuDeviceGetCount(&count), "counting the GPUs");
    if (count == 0) detail::fail(ErrorCode::no_gpu, "the driver sees no GPU; check CUDA_VISIBLE_DEVICES");
    std::vector<DeviceInfo> found;
    found.reserve(count);
    for (int index = 0; index < count; ++index) found.push_back(query_device(index));
    return new std::vector<DeviceInfo>(std::move(found));
  }();
  return *all;
}

const DeviceInfo& device_of(Stream stream) {
  const std::vector<DeviceInfo>& all = devices();
  if (all.size() == 1 || driver::context_of(stream) == nullptr) return all.front();
  const driver::StreamScope scope(stream);
  CUdevice device = 0;
  check(api().cuCtxGetDevice(&device), "finding the stream's GPU");
  return all[device];
}

int sm_count_of(Stream stream, const DeviceInfo& device) {
  CUgreenCtx green = driver::green_context_of(stream);
  if (green == nullptr) return device.sm_count;
  // The struct has grown from one release to the next.
  struct {
    CUdevResource resource;
    char room[512];
  } answer{};
  check(api().cuGreenCtxGetDevResource(green, &answer.resource, CU_DEV_RESOURCE_TYPE_SM),
        "counting a green context's SMs");
  return static_cast<int>(answer.resource.sm.smCount);
}

DeviceScope::DeviceScope(int device) {
  const auto count = static_cast<int>(devices().size());
  detail::require(device >= 0 && device < count, "there is no GPU ", device, "; the driver sees ", count);
  CUdevice current = -1;
  if (api().cuCtxGetDevice(&current) != CUDA_SUCCESS) {
    check(api().cuCtxSetCurrent(primary_context(device)), "setting a context");
  } else if (current != device) {
    check(api().cuCtxPushCurrent(primary_context(device)), "entering the GPU's context");
    pushed_ = true;
  }
}

DeviceScope::~DeviceScope() {
  if (pushed_) pop_context();
}

}  // namespace cukiln
