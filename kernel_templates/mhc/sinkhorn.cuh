// Sinkhorn's iteration on a small matrix in one thread's registers. Every rounding is spelled out, so that
// each kernel that uses these functions gets the same bits.
#pragma once

#include "common/streams.cuh"

namespace cukiln {

enum class Along { rows, columns };

template <int kSize>
struct SquareMatrix {
  Vector<float, kSize * kSize> items;

  template <Along kLines>
  CUKILN_DEVICE float& at(int line, int index) {
    return items[kLines == Along::rows ? line * kSize + index : index * kSize + line];
  }

  /// Divides each line by its sum plus `eps`, and returns those divisors.
  template <Along kLines>
  CUKILN_DEVICE Vector<float, kSize> normalise(float eps) {
    Vector<float, kSize> divisors;
#pragma unroll
    for (int line = 0; line < kSize; ++line) {
      float sums[2] = {at<kLines>(line, 0), at<kLines>(line, 1)};
#pragma unroll
      for (int i = 2; i < kSize; ++i) sums[i % 2] = __fadd_rn(sums[i % 2], at<kLines>(line, i));
      // The floor keeps an empty line zero when `eps` is 0.
      divisors[line] = __fadd_rn(__fadd_rn(sums[0], sums[1]), __fadd_rn(eps, 1e-30f));
      const float inverse = quick_reciprocal(divisors[line]);
#pragma unroll
      for (int i = 0; i < kSize; ++i) at<kLines>(line, i) = __fmul_rn(at<kLines>(line, i), inverse);
    }
    return divisors;
  }

  CUKILN_DEVICE void softmax_rows() {
#pragma unroll
    for (int row = 0; row < kSize; ++row) {
      float largest = items[row * kSize];
#pragma unroll
      for (int i = 1; i < kSize; ++i) largest = fmaxf(largest, items[row * kSize + i]);
#pragma unroll
      for (int i = 0; i < kSize; ++i)
        items[row * kSize + i] = expf(__fsub_rn(items[row * kSize + i], largest));
    }
    normalise<Along::rows>(0);
  }

  /// The softmax, and the column step that follows it.
  CUKILN_DEVICE Vector<float, kSize> begin_sinkhorn(float eps) {
    softmax_rows();
#pragma unroll
    for (int i = 0; i < kSize * kSize; ++i) items[i] = __fadd_rn(items[i], eps);
    return normalise<Along::columns>(eps);
  }

  CUKILN_DEVICE void sinkhorn(int repeat, float eps) {
    begin_sinkhorn(eps);
#pragma unroll 1
    for (int round = 1; round < repeat; ++round) {
      normalise<Along::rows>(eps);
      normalise<Along::columns>(eps);
    }
  }
};

}  // namespace cukiln
