// What the descriptions of this family share.
#pragma once

#include <cukiln/ops/moe/types.hpp>
#include <numeric>

#include "common/describing.hpp"
#include "moe/arguments.cuh"

namespace cukiln::moe {

inline constexpr i64 kMaxExperts = 1024;
/// Positions and flat indices are 32-bit.
inline constexpr i64 kMaxRows = std::numeric_limits<std::int32_t>::max();

template <class T>
T* data_of(const TensorView& view) {
  return static_cast<T*>(view.data);
}

template <class T>
SlotTable<T> slots_of(const TensorView& view) {
  return {data_of<T>(view), view.strides[0]};
}

/// Every kernel here waits for the earlier ones itself, so each may be launched early.
inline LaunchConfig dependent_launch(i64 blocks, i64 block_threads) {
  return {.grid = blocks, .block = block_threads, .pdl = true};
}

inline LaunchConfig launch_of_warps(i64 warps, i64 block_threads) {
  return dependent_launch(ceil_div(warps, block_threads / kWarp), block_threads);
}

/// How many of a row's `words` each lane takes: near `wanted`, and such that the row's pieces come out even.
inline i64 words_per_lane(i64 words, i64 wanted) {
  const i64 passes = ceil_div(words, kWarp);
  if (passes % wanted != 0 && passes % (wanted + 1) == 0) return wanted + 1;
  return ceil_div(passes, ceil_div(passes, wanted));
}

/// The largest power of two, up to `most`, that divides `size`.
inline i64 widest_run(i64 size, i64 most) { return std::min(size & -size, most); }

/// On the CPU, what a token's weights are divided by.
inline float sum_of_weights(std::vector<float> weights, bool as_tree) {
  if (!as_tree) return std::accumulate(weights.begin(), weights.end(), 1e-20F);
  weights.resize(kWarp);
  for (std::size_t half = kWarp / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) weights[i] += weights[i + half];
  }
  return weights[0] + 1e-20F;
}

/// For an operation that reads indices from device memory. A caller who passes a status handles faults alone.
struct Status {
  explicit Status(Operation& owner) : op(owner) {}

  Operation& op;
  Tensor word = op.inout("status", "Gains a bit for each kind of bad input", DType::i32, {1}).optional();

  FaultSink sink(const Call& call, const Launches& launches) const {
    return call.has(word) ? FaultSink{call.data(word), 0} : launches.faults();
  }

  /// For references.
  void report(const Call& call, StatusBit bit) const {
    if (call.has(word)) *data_of<int>(call[word]) |= bit;
  }
  i64 checked_index(const Call& call, i64 index, i64 limit) const {
    if (index >= -1 && index < limit) return index;
    report(call, bad_index);
    return -1;
  }
};

/// Which experts are this rank's.
struct Ranks {
  explicit Ranks(Operation& owner) : op(owner) {}

  Operation& op;
  Size num_ep_ranks = op.integer("num_ep_ranks", "Expert-parallel ranks").at_least(1);
  Size tp_rank = op.integer("tp_rank", "The rank whose experts are kept").per_call();
  Size num_tp_ranks = op.integer("num_tp_ranks", "Tensor-parallel ranks").between(1, 1 << 16);

  void check(const Call& call) const {
    op.require(call[tp_rank] < call[num_tp_ranks], "tp_rank is ", call[tp_rank],
               "; expected less than num_tp_ranks, ", call[num_tp_ranks]);
  }
};

}  // namespace cukiln::moe
