#pragma once

#include <cstddef>
#include <cstdint>
#include <cukiln/binary.hpp>
#include <cukiln/device.hpp>
#include <cukiln/export.hpp>
#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>

namespace cukiln {

/// Wider than CUDA's, so that a size that does not fit is an error and not a truncation.
struct Dim3 {
  std::int64_t x, y, z;
  constexpr Dim3(std::int64_t x_ = 1, std::int64_t y_ = 1, std::int64_t z_ = 1) : x(x_), y(y_), z(z_) {}
  constexpr std::int64_t count() const { return x * y * z; }
};

struct LaunchConfig {
  /// An empty grid launches nothing and succeeds.
  Dim3 grid;
  Dim3 block;
  /// Dynamic shared memory, up to all that the GPU has; no attribute needs setting first.
  std::int64_t shared_bytes = 0;
  Stream stream = nullptr;
  /// Blocks per cluster (sm_90 and later).
  Dim3 cluster;
  /// Programmatic dependent launch: the kernel may start before the one ahead of it ends. Ignored before
  /// sm_90.
  bool pdl = false;
  bool cooperative = false;
};

/// A __device__ or __constant__ variable in one context.
struct DeviceVariable {
  void* address = nullptr;
  std::size_t bytes = 0;
};

/// A loaded kernel. Cheap to copy, usable from any thread and in any context.
class CUKILN_API Kernel {
 public:
  struct State;
  Kernel() = default;
  explicit Kernel(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  explicit operator bool() const { return state_ != nullptr; }

  /// Allocates nothing. Throws signature_mismatch if the arguments' count or sizes are not the kernel's.
  template <class... Args>
  void launch(const LaunchConfig& config, const Args&... args) const {
    static_assert((std::is_trivially_copyable_v<Args> && ...), "kernel arguments are copied as bytes");
    static constexpr std::uint32_t sizes[] = {sizeof(Args)..., 0};
    const void* pointers[] = {&args..., nullptr};
    launch_raw(config, pointers, sizes, sizeof...(Args));
  }
  void launch_raw(const LaunchConfig& config, const void* const* arguments, const std::uint32_t* sizes,
                  std::size_t count) const;

  const Binary& binary() const;

  /// How many blocks of this size fit one SM of the GPU that runs `config.stream`.
  int max_blocks_per_sm(const LaunchConfig& config) const;
  /// How many clusters of this shape can run at once.
  int max_active_clusters(const LaunchConfig& config) const;

  /// A variable at namespace scope, such as "table" or "model::table", in the stream's context.
  DeviceVariable variable(std::string_view name, Stream stream = nullptr) const;
  /// Copies `bytes` from the host to the start of a variable, in stream order.
  void set_variable(std::string_view name, const void* data, std::size_t bytes,
                    Stream stream = nullptr) const;

  /// The CUkernel, for driver calls of your own.
  void* native_handle() const;

 private:
  const State& state() const;

  std::shared_ptr<const State> state_;
};

}  // namespace cukiln
