// The recurrence of either rule for one token, on the band of a head's value rows that a warp holds in f32.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/problem.cuh"

namespace cukiln::delta {

template <int kCount>
CUKILN_DEVICE float dot_over_warp(const Vector<float, kCount>& a, const Vector<float, kCount>& b) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) sum += a[i] * b[i];
  return reduce_lanes(sum, Sum{});
}

/// A lane's channels of both, normalised and scaled, and their product over all channels.
template <int kCount>
struct QueryAndKey {
  Vector<float, kCount> q, k;
  float overlap;

  CUKILN_DEVICE QueryAndKey(const Problem& problem, const Vector<float, kCount>& query,
                            const Vector<float, kCount>& key) {
    const auto inverse_norm = [&](const auto& x) {
      const float squared = dot_over_warp(x, x);
      return problem.normalises ? rsqrtf(squared + kNormEpsilon) : 1.0F;
    };
    const float query_scale = problem.scale * inverse_norm(query);
    const float key_scale = inverse_norm(key);
    overlap = dot_over_warp(query, key) * query_scale * key_scale;
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      q[i] = query[i] * query_scale;
      k[i] = key[i] * key_scale;
    }
  }
};

/// A lane's part of the band. Its runs follow the axis that is contiguous in memory.
template <int kHead, class State, bool kValueFirst, int kWarpRows>
struct Band {
  static constexpr int kLanesAcrossRows = kValueFirst ? 1 : kWarpRows / 4;
  static constexpr int kRows = kWarpRows / kLanesAcrossRows;
  static constexpr int kLanesPerRow = kWarpSize / kRows;
  /// A lane activates kOwnChannels channels of a token, and gets the rest of kChannels from its neighbours.
  static constexpr int kOwnChannels = kHead / kWarpSize;
  static constexpr int kChannels = kOwnChannels * kLanesAcrossRows;
  static constexpr int kRuns = kValueFirst ? kRows : kChannels;
  static constexpr int kRun = kValueFirst ? kChannels : kRows;

  int first_row;
  Vector<float, kRun> runs[kRuns];

  /// Of zeros.
  static CUKILN_DEVICE Band numbered(int index) {
    return {index * kWarpRows + lane_index() % kLanesAcrossRows * kRows};
  }

  CUKILN_DEVICE float& at(int row, int channel) {
    return kValueFirst ? runs[row][channel] : runs[channel][row];
  }

  CUKILN_DEVICE int offset_of(int run) const {
    const int first_channel = lane_index() / kLanesAcrossRows * kChannels;
    return kValueFirst ? (first_row + run) * kHead + first_channel
                       : (first_channel + run) * kHead + first_row;
  }
  CUKILN_DEVICE void read(const State* source) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) runs[run] = widen(load<kRun>(source + offset_of(run)));
  }
  CUKILN_DEVICE void write(State* destination) const {
    if (destination == nullptr) return;
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      store_global(destination + offset_of(run), narrow<State>(runs[run]));
  }

  static CUKILN_DEVICE float of_channel(const Vector<float, kOwnChannels>& own, int channel) {
    if constexpr (kLanesAcrossRows == 1) return own[channel];
    return __shfl_sync(kFullWarp, own[channel % kOwnChannels], channel / kOwnChannels, kLanesAcrossRows);
  }

  /// Of its kRows rows, the one whose sums a lane gets.
  static CUKILN_DEVICE int own_row() { return lane_index() / kLanesPerRow; }
  /// True in one of the lanes that get a row's sums.
  static CUKILN_DEVICE bool leads_own_row() { return lane_index() % kLanesPerRow < kLanesAcrossRows; }
  static CUKILN_DEVICE float of_row(float own, int row) {
    return __shfl_sync(kFullWarp, own, row * kLanesPerRow + lane_index() % kLanesAcrossRows);
  }
  /// The sum of `own_row` over all channels. At each exchange a lane hands over half of its rows.
  static CUKILN_DEVICE float sum_over_channels(Vector<float, kRows> parts) {
#pragma unroll
    for (int distance = kWarpSize / 2; distance >= kLanesAcrossRows; distance /= 2) {
      const int kept = distance / kLanesPerRow;
      const bool is_upper = (lane_index() & distance) != 0;
      if (kept == 0) parts[0] += __shfl_xor_sync(kFullWarp, parts[0], distance);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        if (i >= kept) continue;
        const float handed_over = is_upper ? parts[i] : parts[kept + i];
        parts[i] =
            (is_upper ? parts[kept + i] : parts[i]) + __shfl_xor_sync(kFullWarp, handed_over, distance);
      }
    }
    return parts[0];
  }

  /// Takes in one token, and returns the output of `own_row`. A lane passes its own channels, or the head's
  /// one decay, and its own row's v.
  template <int kDecays>
  CUKILN_DEVICE float step(const QueryAndKey<kOwnChannels>& token, const Vector<float, kDecays>& decays,
                           float v, float beta) {
    const auto& [q, k, overlap] = token;
    // The query reads the state before the update, so that both sums cross the lanes at once.
    Vector<float, kRows> remembered{}, outputs{};
    Vector<float, kChannels> keys;
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      float decay = decays[0];
      if constexpr (kDecays > 1) decay = of_channel(decays, i);
      const float query = of_channel(q, i);
      keys[i] = of_channel(k, i);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        at(row, i) *= decay;
        remembered[row] += at(row, i) * keys[i];
        outputs[row] += at(row, i) * query;
      }
    }
    const float own_update = beta * (v - sum_over_channels(remembered));
    const float output = sum_over_channels(outputs) + own_update * overlap;
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float update = of_row(own_update, row);
#pragma unroll
      for (int i = 0; i < kChannels; ++i) at(row, i) += update * keys[i];
    }
    return output;
  }
};

/// By a whole warp. A sequence that starts from padding is padding throughout.
CUKILN_DEVICE void check_sequence(const Problem& problem, int sequence, const Span& span, i64 accepted,
                                  bool writes_every_token) {
  check_span(problem, sequence);
  const Integers& slots = problem.initial.indices;
  if (span.begin == span.end || slots.data == nullptr || accepted < 1) return;
  const int columns = larger(slots.columns, 1);
  const int column = min(accepted, i64{columns}) - 1;
  const i64 first = integer_at(slots, sequence, column);
  if (first < 0 || first == problem.initial.padding) return;
  const int written = writes_every_token ? span.end - span.begin : 0;
  if (first >= problem.initial.slots || accepted > columns || written > columns)
    return report(problem.faults, FaultCause::bad_slot);
#pragma unroll 1
  for (int token = lane_index(); token < written; token += kWarpSize)
    check_slot(problem, problem.final, sequence, token);
}

}  // namespace cukiln::delta
