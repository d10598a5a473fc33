#pragma once

#include <cukiln/device/reduce.cuh>

#include "common/quantiser.cuh"
#include "norm/arguments.cuh"

namespace cukiln::norm {

/// How a block holds a row: each thread has `kRuns` runs, a block apart.
template <class T_, int kHidden_, int kThreads_, bool kAligned, bool kZeroCentred>
struct Row {
  using T = T_;
  static constexpr int kRun = kRunBytes / sizeof(T);
  using Wide = Vector<float, kRun>;
  using Stored = Vector<T, kRun>;
  static constexpr int kHidden = kHidden_, kThreads = kThreads_, kRuns = ceil_div(kHidden, kThreads*kRun);

  static CUKILN_DEVICE int column(int run) { return (run * kThreads + threadIdx.x) * kRun; }
  static CUKILN_DEVICE bool has(int run) {
    return (run + 1) * kThreads * kRun <= kHidden || column(run) < kHidden;
  }

  template <class U = T>
  static CUKILN_DEVICE U* start(const Rows& rows, i64 token, i64 batch = 0) {
    return static_cast<U*>(rows.data) + batch * rows.batch_stride + token * rows.row_stride;
  }

  static CUKILN_DEVICE Wide gains(const Stored& weights) {
    Wide wide = widen(weights);
#pragma unroll
    for (int i = 0; i < kRun && kZeroCentred; ++i) wide[i] += 1;
    return wide;
  }

  /// Columns past the last read as zero.
  static CUKILN_DEVICE Stored read(const void* row, int run) {
    constexpr int kAlignment = kAligned ? 16 : sizeof(T);
    return has(run) ? load_first<kRun, kAlignment>(static_cast<const T*>(row) + column(run), valid(run))
                    : Stored{};
  }
  template <class U>
  static CUKILN_DEVICE void write(U* row, int run, const Vector<U, kRun>& values) {
    if (has(run)) store_first<kAligned ? 16 : sizeof(U)>(row + column(run), values, valid(run));
  }

 private:
  static CUKILN_DEVICE int valid(int run) { return kHidden % kRun == 0 ? kRun : kHidden - column(run); }
};

}  // namespace cukiln::norm
