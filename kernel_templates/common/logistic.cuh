// The logistic function and SiLU with their slopes, by the special-function unit.
#pragma once

#include <cukiln/device/approximate.cuh>

namespace cukiln {

struct Activated {
  float value;
  float slope;
};

/// Each rounding is spelled out, so that every kernel gets the same bits.
template <bool kSilu>
CUKILN_DEVICE Activated logistic(float x) {
  const float sigmoid = approximate_reciprocal(1 + approximate_exp2(x * -kLog2E));
  const float value = kSilu ? __fmul_rn(x, sigmoid) : sigmoid;
  return {value, __fmaf_rn(value, 1 - sigmoid, kSilu ? sigmoid : 0)};
}

}  // namespace cukiln
