// A head of one token is a row of the gated norm. Each thread takes 16 bytes of it, so a warp holds many
// short rows and a block at least one long one.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/global_store.cuh>
#include <cukiln/device/reduce.cuh>

#include "norm/gated/arguments.cuh"

namespace cukiln::norm {

/// A thread's part of a row. `kRowThreads` is a power of two.
template <class Element, class Weight, int kHeadSize, int kRowThreads, int kBlockThreads, bool kAligned>
struct Part {
  using T = Element;
  static constexpr int kRun = 16 / sizeof(T), kSize = kHeadSize, kThreads = kBlockThreads;
  static constexpr bool kIsAligned = kAligned;
  static constexpr int kRowsAcross = kThreads / kRowThreads;
  /// As words, a run is not taken apart, and so not waited for, until it is used.
  using Stored = uint4;
  using Wide = Vector<float, kRun>;

  static CUKILN_DEVICE int row_in_block() { return threadIdx.x / kRowThreads; }
  static CUKILN_DEVICE int column() { return threadIdx.x % kRowThreads * kRun; }
  static CUKILN_DEVICE bool has_columns() { return kRowThreads * kRun == kSize || column() < kSize; }

  bool exists;
  u32 batch, token, head;

  static CUKILN_DEVICE Part of(const GatedInputs& in, u32 row) {
    const u32 token = row / in.heads;
    return {row < in.rows && has_columns(), token / in.tokens, token % in.tokens, row % in.heads};
  }
  CUKILN_DEVICE T* address(const Heads& tensor) const {
    return static_cast<T*>(tensor.data) + batch * tensor.batch_stride + token * tensor.token_stride +
           head * tensor.head_stride + column();
  }
  CUKILN_DEVICE Stored read(const Heads& tensor) const {
    if (!exists) return {};
    if (kAligned) return *reinterpret_cast<const Stored*>(address(tensor));
    return bit_cast<Stored>(load_first<kRun, sizeof(T)>(address(tensor), kSize - column()));
  }
  static CUKILN_DEVICE Wide values_of(const Stored& words) { return widen(bit_cast<Vector<T, kRun>>(words)); }
  CUKILN_DEVICE void write(const Heads& tensor, const Wide& values) const {
    if (exists && kAligned) store_global(address(tensor), narrow<T>(values));
    if (exists && !kAligned) store_first<sizeof(T)>(address(tensor), narrow<T>(values), kSize - column());
  }

  static CUKILN_DEVICE Vector<Weight, kRun> read_weights(const GatedInputs& in) {
    Vector<Weight, kRun> weights;
#pragma unroll
    for (int i = 0; i < kRun; ++i) weights[i] = Weight(1.0F);
    if (in.weight == nullptr || !has_columns()) return weights;
    return load_first < kRun, kAligned ? 16
                                       : sizeof(Weight) > (static_cast<const Weight*>(in.weight) + column(),
                                                           kAligned ? kRun : kSize - column());
  }

  /// Of a times b over the row. The whole block calls it.
  static CUKILN_DEVICE float mean_of_products(const Wide& a, const Wide& b) {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum = __fmaf_rn(a[i], b[i], sum);
    sum = reduce_lanes<smaller(kRowThreads, kWarpSize)>(sum, Sum{});
    if constexpr (kRowThreads > kWarpSize) {
      __shared__ float by_warp[kRowsAcross][kRowThreads / kWarpSize];
      __syncthreads();
      if (lane_index() == 0) by_warp[row_in_block()][threadIdx.x % kRowThreads / kWarpSize] = sum;
      __syncthreads();
      sum = 0;
#pragma unroll
      for (const float part : by_warp[row_in_block()]) sum += part;
    }
    return __fmul_rn(sum, 1.0F / kSize);
  }
};

}  // namespace cukiln::norm
