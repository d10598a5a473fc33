// A softmax that is taken a few tokens at a time, in base 2.
#pragma once

#include <cukiln/device/approximate.cuh>
#include <cukiln/device/vector.cuh>

namespace cukiln::attention {

/// The largest score of no tokens. It is finite, so that differences are never NaN.
constexpr float kNoScore = -3e38F;

CUKILN_DEVICE float minus_infinity() { return __uint_as_float(0xFF800000); }

/// Over the lanes that hold one column of a tensor-core sum, whose rows are tokens.
template <class Combine>
CUKILN_DEVICE float over_tokens(float value, Combine combine) {
#pragma unroll
  for (int distance = 4; distance < kWarpSize; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kFullWarp, value, distance));
  }
  return value;
}

using Quad = Vector<float, 4>;

/// Four channels of one row, summed over some tokens with weights 2^(score - largest).
struct Partial {
  float largest = kNoScore;
  float weight = 0;
  Quad sums = {};

  CUKILN_DEVICE void absorb(const Partial& other) {
    const float joint = max(largest, other.largest);
    const float mine = approximate_exp2(largest - joint), theirs = approximate_exp2(other.largest - joint);
    largest = joint;
    weight = fmaf(weight, mine, other.weight * theirs);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = fmaf(sums[i], mine, other.sums[i] * theirs);
  }

  CUKILN_DEVICE Partial of_lane_across(int distance) const {
    const auto swap = [&](float value) { return __shfl_xor_sync(kFullWarp, value, distance); };
    return {swap(largest), swap(weight), {swap(sums[0]), swap(sums[1]), swap(sums[2]), swap(sums[3])}};
  }
};

}  // namespace cukiln::attention
