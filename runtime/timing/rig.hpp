// What the timer keeps on the GPU: its kernels, the buffer that evicts L2, and a stream.
#pragma once

#include <cstdint>
#include <cukiln/gpu_resources.hpp>
#include <cukiln/runtime.hpp>
#include <cukiln/timer.hpp>

namespace cukiln::timing {

/// What one probe kernel saw.
struct Reading {
  std::uint64_t start_ns;
  std::uint64_t elapsed_ns;
  std::uint64_t cycles;

  double clock_mhz() const { return 1e3 * static_cast<double>(cycles) / static_cast<double>(elapsed_ns); }
};

class Rig {
 public:
  static constexpr std::size_t kMaxReadings = 1024;
  /// The unit in which the copy kernel works.
  static constexpr std::size_t kVectorBytes = 16;

  explicit Rig(const Runtime& host);

  Stream stream() const { return stream_; }
  double nominal_clock_mhz() const { return nominal_clock_mhz_; }

  void evict_l2(L2State state, Stream stream);
  /// Measures the SM clock for a few microseconds, and adds a reading.
  void read_clock(Stream stream);
  /// Keeps the stream busy, and touches no memory.
  void hold(std::chrono::nanoseconds duration, Stream stream) const;
  /// Waits for the GPU, and returns the readings since the last call.
  std::vector<Reading> take_readings();

  void scramble(const DeviceBuffer& buffer, Stream stream) const;
  void copy_by_kernel(const DeviceBuffer& to, const DeviceBuffer& from, Stream stream) const;

 private:
  OwnedStream stream_;
  Runtime runtime_;
  Kernel probe_, read_, copy_, scramble_;
  DeviceBuffer eviction_;
  DeviceBuffer readings_;
  std::size_t reading_count_ = 0;
  double nominal_clock_mhz_ = 0;
};

/// Waits for every stream of the current context.
void wait_for_gpu();

}  // namespace cukiln::timing
