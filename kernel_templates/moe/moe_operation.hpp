// What the descriptions of this family share.
#pragma once

#include <algorithm>
#include <cukiln/detail/dispatch.hpp>
#include <cukiln/ops/moe.hpp>

#include "moe/arguments.cuh"

namespace cukiln::moe {

using namespace detail;
using Size = Field<std::int64_t>;

inline constexpr std::int64_t kWarp = 32;
inline constexpr std::int64_t kMaxExperts = 1024;
/// Positions and flat indices are 32-bit.
inline constexpr std::int64_t kMaxRows = std::numeric_limits<std::int32_t>::max();

template <class T>
T* data_of(const TensorView& view) {
  return static_cast<T*>(view.data);
}

template <class T>
SlotTable<T> slots_of(const TensorView& view) {
  return {data_of<T>(view), view.strides[0]};
}

/// Every kernel here waits for the earlier ones itself, so each may be launched early.
inline LaunchConfig dependent_launch(std::int64_t blocks, std::int64_t block_threads) {
  return {.grid = blocks, .block = block_threads, .pdl = true};
}

inline LaunchConfig launch_of_warps(std::int64_t warps, std::int64_t block_threads) {
  return dependent_launch(ceil_div(warps, block_threads / kWarp), block_threads);
}

/// How many of a row's `words` each lane takes: near `wanted`, and such that the row's pieces come out even.
inline std::int64_t words_per_lane(std::int64_t words, std::int64_t wanted) {
  const std::int64_t passes = ceil_div(words, kWarp);
  if (passes % wanted != 0 && passes % (wanted + 1) == 0) return wanted + 1;
  return ceil_div(passes, ceil_div(passes, wanted));
}

/// The largest power of two, up to `most`, that divides `size`.
inline std::int64_t widest_run(std::int64_t size, std::int64_t most) { return std::min(size & -size, most); }

/// An operation that reads indices from device memory, and can report bad ones.
class ReportingOperation : public Operation {
 public:
  TensorField status = inout("status", "Gains a bit for each kind of bad input, i32 (1)").optional();
  Field<bool> has_status = presence("has_status", status);

 protected:
  using Operation::Operation;

  void lay_out_status(Layouts& layouts) const {
    if (layouts[has_status]) layouts.set(status, DType::i32, {1});
  }

  /// A caller who passes a status handles faults alone.
  FaultSink faults_of(const Call& call, const Launches& launches) const {
    return call.has(status) ? FaultSink{call[status].data, 0} : launches.faults<FaultSink>();
  }

  /// For references.
  void report(const Call& call, StatusBit bit) const {
    if (call.has(status)) *data_of<int>(call[status]) |= bit;
  }
  std::int64_t checked_index(const Call& call, std::int64_t index, std::int64_t limit) const {
    if (index >= -1 && index < limit) return index;
    report(call, bad_index);
    return -1;
  }
};

}  // namespace cukiln::moe
