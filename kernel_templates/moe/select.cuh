// Choosing a row's best experts or groups inside one warp: value descending, equal values by ascending index.
#pragma once

#include <cukiln/device/convert.cuh>
#include "moe/ids.cuh"

namespace cukiln::moe {

/// Below the key of every value: an expert that does not exist or may not be chosen.
constexpr u32 kNoKey = 0;

CUKILN_DEVICE float minus_infinity() { return __uint_as_float(0xFF800000); }
CUKILN_DEVICE float nan_to_lowest(float value) { return fmaxf(value, minus_infinity()); }

/// An integer that orders as the value does. Both zeros get one key, and NaN gets that of -inf.
CUKILN_DEVICE u32 order_key(float value) {
  const int bits = __float_as_int(__fadd_rn(nan_to_lowest(value), 0.0f));
  return bits ^ (bits >> 31 | 0x80000000);
}

/// The inverse of `order_key`. `kNoKey` gives a NaN.
CUKILN_DEVICE float value_of_key(u32 key) { return __uint_as_float(key ^ (~(int(key) >> 31) | 0x80000000)); }

__device__ constexpr int power_of_two_within(int limit) {
  return limit < 2 ? 1 : 2 * power_of_two_within(limit / 2);
}

/// The first `valid` elements, the rest zero, in wide accesses if this address allows them.
template <int kCount, class T>
CUKILN_DEVICE Vector<T, kCount> load_run(const T* source, int valid) {
  Vector<T, kCount> values{};
  if (valid >= kCount && reinterpret_cast<u64>(source) % alignof(Vector<T, kCount>) == 0) {
    values = load<kCount>(source);
  } else if (valid > 0) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (i < valid) values[i] = source[i];
    }
  }
  return values;
}

/// A row spread over a warp. Each lane holds a run of neighbours from one group, and a lower lane holds lower
/// ids, so a tie between lanes goes to the first.
template <int kExperts, int kGroups = 1>
struct WarpRow {
  static constexpr int kGroupSize = kExperts / kGroups;
  static constexpr int kGroupLanes = power_of_two_within(kWarpSize / kGroups);
  static constexpr int kRun = ceil_div(kGroupSize, kGroupLanes);

  static CUKILN_DEVICE int first_of(int lane) {
    return lane / kGroupLanes * kGroupSize + lane % kGroupLanes * kRun;
  }
  /// Whether element `i` of this lane's run exists.
  static CUKILN_DEVICE bool holds(int i) { return i < held(); }

  template <class T>
  static CUKILN_DEVICE Vector<T, kRun> read(const T* row) {
    return load_run<kRun>(row + first_of(lane_index()), held());
  }

  /// The row starts on 16 bytes if its length allows.
  static CUKILN_DEVICE void write(float* row, const Vector<float, kRun>& values) {
    store_first<kExperts % 4 == 0 && kGroupSize % 4 == 0 ? 16 : 4>(row + first_of(lane_index()), values,
                                                                   held());
  }

  /// The value that some lane holds for `expert`. The whole warp must call it.
  static CUKILN_DEVICE float fetch(const Vector<float, kRun>& values, u32 expert) {
    const u32 member = expert % kGroupSize;
    const u32 owner = expert / kGroupSize * kGroupLanes + member / kRun;
    float found = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float value = __shfl_sync(kFullWarp, values[i], owner);
      if (member % kRun == i) found = value;
    }
    return found;
  }

 private:
  static CUKILN_DEVICE int held() {
    if (kRun * kWarpSize == kExperts) return kRun;
    return lane_index() < kGroups * kGroupLanes ? kGroupSize - lane_index() % kGroupLanes * kRun : 0;
  }
};

struct Choice {
  u32 key;
  int expert;
};

/// Descending, by Batcher's network. Its stages merge runs of `kMerged` keys, comparing those `kDistance`
/// apart.
template <int kMerged = 1, int kDistance = 1, int kCount>
CUKILN_DEVICE Vector<u32, kCount> sorted_keys(Vector<u32, kCount> keys) {
  if constexpr (kMerged >= kCount) {
    return keys;
  } else {
    constexpr int kFirst = kDistance % kMerged;
#pragma unroll
    for (int i = kFirst; i < kCount - kDistance; ++i) {
      if ((i - kFirst) / kDistance % 2 != 0 || i / (2 * kMerged) != (i + kDistance) / (2 * kMerged)) continue;
      const u32 lower = min(keys[i], keys[i + kDistance]);
      keys[i] = max(keys[i], keys[i + kDistance]);
      keys[i + kDistance] = lower;
    }
    return sorted_keys<(kDistance > 1 ? kMerged : 2 * kMerged),
                       (kDistance > 1 ? kDistance / 2 : 2 * kMerged)>(keys);
  }
}

/// Gives lane k the k-th best of the row, for k below `kCount`. That many keys must be above `kNoKey`.
/// `sorted` holds the lane's keys in descending order; a lane whose first is `kNoKey` stays out.
///
/// The warp merges the lists with one hardware maximum a round. Ids stay out of the rounds: afterwards each
/// lane finds its key among those of the lane that gave it.
template <class Row, int kCount>
CUKILN_DEVICE Choice select_best(const Vector<u32, Row::kRun>& keys, Vector<u32, Row::kRun> sorted) {
  constexpr int kKept = smaller(kCount, Row::kRun);
  const int lane = lane_index();
  u32 key = kNoKey;
  u32 holders = 1;
#pragma unroll
  for (int round = 0; round < kCount; ++round) {
    const u32 best = __reduce_max_sync(kFullWarp, sorted[0]);
    const u32 tied = __ballot_sync(kFullWarp, sorted[0] == best);
    if (lane == round) key = best, holders = tied;
    const bool won = sorted[0] == best && (tied & lanes_below()) == 0;
#pragma unroll
    for (int j = 0; j < kKept; ++j) sorted[j] = !won ? sorted[j] : j + 1 < kKept ? sorted[j + 1] : kNoKey;
  }
  const int owner = __ffs(holders) - 1;
  if constexpr (Row::kRun == 1) return {key, Row::first_of(owner)};

  u64 places = 0;
#pragma unroll
  for (int i = 0; i < Row::kRun; ++i) places |= u64{__shfl_sync(kFullWarp, keys[i], owner) == key} << i;
  // Equal keys of one lane win in successive rounds, and take their places in order.
  const bool same_key = __shfl_up_sync(kFullWarp, key, 1) == key;
  const bool same_owner = __shfl_up_sync(kFullWarp, owner, 1) == owner;
  const u32 repeats = __ballot_sync(kFullWarp, lane > 0 && lane < kCount && same_key && same_owner);
#pragma unroll 1
  for (int earlier = __clz(~(repeats << (31 - lane))); earlier > 0; --earlier) places &= places - 1;
  return {key, Row::first_of(owner) + (Row::kRun <= 32 ? __ffs(u32(places)) : __ffsll(places)) - 1};
}

/// The two largest of some values.
struct TopTwo {
  float first = minus_infinity();
  float second = minus_infinity();

  CUKILN_DEVICE void add(float value) {
    value = nan_to_lowest(value);
    second = fmaxf(second, fminf(first, value));
    first = fmaxf(first, value);
  }
  /// Over each aligned run of `kLanes` lanes.
  template <int kLanes>
  CUKILN_DEVICE void merge_lanes() {
#pragma unroll
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const float other_first = __shfl_xor_sync(kFullWarp, first, distance);
      const float other_second = __shfl_xor_sync(kFullWarp, second, distance);
      second = fmaxf(fmaxf(second, other_second), fminf(first, other_first));
      first = fmaxf(first, other_first);
    }
  }
  CUKILN_DEVICE float sum() const { return __fadd_rn(first, second); }
};

/// How many groups come before this lane's. A token has `kTokenLanes` lanes, `kGroupLanes` to a group.
template <int kGroups, int kGroupLanes, int kTokenLanes = kWarpSize>
CUKILN_DEVICE int group_rank(float score) {
  const u32 key = order_key(score);
  const int group = lane_index() % kTokenLanes / kGroupLanes;
  int rank = 0;
#pragma unroll
  for (int other = 0; other < kGroups; ++other) {
    rank += __shfl_sync(kFullWarp, key, other * kGroupLanes, kTokenLanes) > key - (other < group);
  }
  return rank;
}

}  // namespace cukiln::moe
