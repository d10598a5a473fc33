#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Demangle/Demangle.h>

#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <cukiln/kernel.hpp>

#include "runtime/driver/context.hpp"
#include "runtime/driver/kernel_state.hpp"

namespace cukiln {
namespace {

using detail::concat;

std::string dim_text(const Dim3& dim) { return concat(dim.x, "x", dim.y, "x", dim.z); }

std::string launch_text(const Binary& binary, const LaunchConfig& config) {
  return concat("launching ", binary.instantiation, " (", binary.resources.registers,
                " registers) with grid ", dim_text(config.grid), ", block ", dim_text(config.block),
                ", cluster ", dim_text(config.cluster), " and ", config.shared_bytes,
                " bytes of dynamic shared memory");
}

std::string sizes_text(const std::uint32_t* sizes, std::size_t count) {
  std::string text = concat(count, " (");
  for (std::size_t i = 0; i < count; ++i) text += concat(i == 0 ? "" : ", ", sizes[i]);
  return text + " bytes)";
}

/// A LaunchConfig as the driver takes it.
class DriverConfig {
 public:
  DriverConfig(const LaunchConfig& config, const Binary& binary) {
    const auto bits = [](const Dim3& dim) { return dim.x | dim.y | dim.z; };
    if ((bits(config.grid) | bits(config.block) | bits(config.cluster) | config.shared_bytes) >> 31 != 0) {
      detail::fail(ErrorCode::invalid_argument, launch_text(binary, config),
                   ": each size must be from 0 to 2147483647");
    }
    const auto narrow = [](std::int64_t size) { return static_cast<unsigned>(size); };
    native_ = {narrow(config.grid.x),
               narrow(config.grid.y),
               narrow(config.grid.z),
               narrow(config.block.x),
               narrow(config.block.y),
               narrow(config.block.z),
               narrow(config.shared_bytes),
               config.stream,
               attributes_,
               0};
    if (config.cluster.count() != 1) {
      add(CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION).clusterDim = {
          narrow(config.cluster.x), narrow(config.cluster.y), narrow(config.cluster.z)};
    }
    if (config.pdl && binary.target.sm() >= 90) {
      add(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION).programmaticStreamSerializationAllowed = 1;
    }
    if (config.cooperative) add(CU_LAUNCH_ATTRIBUTE_COOPERATIVE).cooperative = 1;
  }
  DriverConfig(const DriverConfig&) = delete;
  DriverConfig& operator=(const DriverConfig&) = delete;

  const CUlaunchConfig* get() const { return &native_; }

 private:
  CUlaunchAttributeValue& add(CUlaunchAttributeID id) {
    CUlaunchAttribute& attribute = attributes_[native_.numAttrs++];
    attribute.id = id;
    return attribute.value;
  }

  CUlaunchAttribute attributes_[3];
  CUlaunchConfig native_;
};

/// The kernel's function in the current context, where that is quicker than its CUkernel, on which the driver
/// spends 2 ns for each character of the name. A kernel in several contexts may be meant for a stream of
/// another.
CUfunction function_for(const Kernel::State& loaded, Stream stream) {
  unsigned long long id = 0;
  if (stream != nullptr && loaded.is_in_several_contexts()) return nullptr;
  return loaded.api.cuCtxGetId(nullptr, &id) == CUDA_SUCCESS ? loaded.loaded_function(id) : nullptr;
}

/// Variables outside the global namespace appear in a cubin under their Itanium ABI names.
std::string variable_symbol(std::string_view name) {
  llvm::SmallVector<llvm::StringRef, 4> parts;
  llvm::StringRef(name.data(), name.size()).split(parts, "::", -1, false);
  if (parts.size() == 1) return parts.front().str();
  std::string symbol = "_ZN";
  for (const llvm::StringRef part : parts) symbol += concat(part.size(), part.str());
  return symbol + "E";
}

}  // namespace

const Kernel::State& Kernel::state() const {
  detail::require(state_ != nullptr, "this Kernel is empty; get one from Runtime::kernel");
  return *state_;
}

const Binary& Kernel::binary() const { return *state().binary; }

void* Kernel::native_handle() const { return state().kernel; }

void Kernel::launch_raw(const LaunchConfig& config, const void* const* arguments, const std::uint32_t* sizes,
                        std::size_t count) const {
  const State& loaded = state();
  const Binary& compiled = *loaded.binary;
  const std::vector<std::uint32_t>& expected = compiled.resources.parameter_bytes;
  if (!std::equal(sizes, sizes + count, expected.begin(), expected.end())) {
    detail::fail(ErrorCode::signature_mismatch, "the kernel is ", llvm::demangle(compiled.symbol),
                 "; its parameters are ", sizes_text(expected.data(), expected.size()),
                 " but the arguments are ", sizes_text(sizes, count));
  }
  const DriverConfig native(config, compiled);
  if (config.grid.x == 0 || config.grid.y == 0 || config.grid.z == 0) return;
  const auto try_launch = [&](void* handle) {
    return loaded.api.cuLaunchKernelEx(native.get(), static_cast<CUfunction>(handle),
                                       const_cast<void**>(arguments), nullptr);
  };
  CUfunction function = function_for(loaded, config.stream);
  if (function != nullptr && try_launch(function) == CUDA_SUCCESS) return;
  CUresult status = try_launch(loaded.kernel);
  if (status == CUDA_SUCCESS) return;

  // A new thread, context or GPU shows up as a failure.
  const bool had_context = driver::context_of(config.stream) != nullptr;
  if (!had_context) driver::ensure_context(loaded.home_device);
  const driver::StreamScope scope(config.stream);
  if (!compiled.target.runs_on(device_of().target.sm()) && loaded.retarget) {
    return loaded.retarget(config.stream).launch_raw(config, arguments, sizes, count);
  }
  if (loaded.load_in_current_context() || status == CUDA_ERROR_INVALID_CONTEXT)
    status = try_launch(loaded.kernel);
  if (status != CUDA_SUCCESS) driver::fail(status, launch_text(compiled, config));
}

int Kernel::max_blocks_per_sm(const LaunchConfig& config) const {
  const driver::StreamScope scope(config.stream);
  state().load_in_current_context();
  int blocks = 0;
  driver::check(state().api.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                    &blocks, state().function_in_current_context(), static_cast<int>(config.block.count()),
                    config.shared_bytes),
                "querying occupancy");
  return blocks;
}

int Kernel::max_active_clusters(const LaunchConfig& config) const {
  const driver::StreamScope scope(config.stream);
  state().load_in_current_context();
  LaunchConfig one_cluster = config;
  one_cluster.grid = config.cluster;
  int clusters = 0;
  driver::check(state().api.cuOccupancyMaxActiveClusters(&clusters, state().function_in_current_context(),
                                                         DriverConfig(one_cluster, binary()).get()),
                "querying cluster occupancy");
  return clusters;
}

DeviceVariable Kernel::variable(std::string_view name, Stream stream) const {
  const driver::StreamScope scope(stream);
  CUdeviceptr address = 0;
  std::size_t bytes = 0;
  const CUresult status = state().api.cuLibraryGetGlobal(&address, &bytes, state().module->library,
                                                         variable_symbol(name).c_str());
  detail::require(status != CUDA_ERROR_NOT_FOUND, binary().instantiation,
                  " has no __device__ or __constant__ variable named '", name, "'");
  driver::check(status, "finding a variable");
  return {reinterpret_cast<void*>(address), bytes};
}

void Kernel::set_variable(std::string_view name, const void* data, std::size_t bytes, Stream stream) const {
  const DeviceVariable found = variable(name, stream);
  detail::require(bytes <= found.bytes, "'", name, "' holds ", found.bytes, " bytes, but ", bytes,
                  " were given");
  const driver::StreamScope scope(stream);
  driver::check(state().api.cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(found.address),
                                          reinterpret_cast<CUdeviceptr>(data), bytes, stream),
                "setting a variable");
}

}  // namespace cukiln
