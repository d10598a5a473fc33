// RMS normalisation of each head, times a weight and an activated gate, and its gradients.
//
// A head of one token is a row. Each thread takes 16 bytes of it, in several rows at once, so a warp holds
// many short rows and a block at least one long one. Memory bounds the speed.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/global_store.cuh>
#include <cukiln/device/reduce.cuh>

#include "common/logistic.cuh"
#include "norm/gated/arguments.cuh"

using namespace cukiln;
using namespace cukiln::norm;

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

template <class P, bool kSilu, int kRowsAtOnce>
__global__ void __launch_bounds__(P::kThreads)
    gated_fwd(const __grid_constant__ GatedInputs in, const __grid_constant__ Heads out, float* rstd) {
  const u32 first = blockIdx.x * kRowsAtOnce * P::kRowsAcross + P::row_in_block();
  P parts[kRowsAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRowsAtOnce; ++turn) parts[turn] = P::of(in, first + turn * P::kRowsAcross);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  typename P::Stored inputs[kRowsAtOnce], gates[kRowsAtOnce];
#pragma unroll
  for (int turn = 0; turn < kRowsAtOnce; ++turn)
    inputs[turn] = parts[turn].read(in.x), gates[turn] = parts[turn].read(in.gate);
  const auto weights = widen(P::read_weights(in));

#pragma unroll
  for (int turn = 0; turn < kRowsAtOnce; ++turn) {
    auto values = P::values_of(inputs[turn]);
    const auto gate = P::values_of(gates[turn]);
    const float factor = rsqrtf(P::mean_of_products(values, values) + in.eps);
#pragma unroll
    for (int i = 0; i < P::kRun; ++i)
      values[i] = values[i] * factor * weights[i] * logistic<kSilu>(gate[i]).value;
    parts[turn].write(out, values);
    if (rstd != nullptr && parts[turn].exists && P::column() == 0)
      rstd[first + turn * P::kRowsAcross] = factor;
  }
}

/// Finds each row's RMS again. A block takes `kBlockRows`, and leaves their sum of the weight's gradient.
template <class P, bool kSilu, int kRowsAtOnce, int kBlockRows>
__global__ void __launch_bounds__(P::kThreads, (kRowsAtOnce == 1 && P::kIsAligned ? 1024 : 512) / P::kThreads)
    gated_bwd(const __grid_constant__ GatedInputs in, const __grid_constant__ Heads grad_out,
              const __grid_constant__ Heads x_grad, const __grid_constant__ Heads gate_grad,
              float* partials) {
  using Wide = typename P::Wide;
  constexpr int kStride = kRowsAtOnce * P::kRowsAcross;
  static_assert(kBlockRows % kStride == 0, "a block takes whole turns");
  let_next_kernel_start();
  const auto stored_weights = P::read_weights(in);
  Wide weight_grads{};
  const u32 begin = blockIdx.x * kBlockRows, end = min(begin + kBlockRows, in.rows);
#pragma unroll 1
  for (u32 first = begin; first < end; first += kStride) {
    P parts[kRowsAtOnce];
    typename P::Stored inputs[kRowsAtOnce], gates[kRowsAtOnce], incomings[kRowsAtOnce];
#pragma unroll
    for (int turn = 0; turn < kRowsAtOnce; ++turn) {
      const P part = parts[turn] = P::of(in, first + turn * P::kRowsAcross + P::row_in_block());
      inputs[turn] = part.read(in.x), gates[turn] = part.read(in.gate), incomings[turn] = part.read(grad_out);
    }
    const Wide weights = widen(stored_weights);
#pragma unroll
    for (int turn = 0; turn < kRowsAtOnce; ++turn) {
      Wide normalised = P::values_of(inputs[turn]), of_gate = P::values_of(gates[turn]),
           of_normalised = P::values_of(incomings[turn]);
      const float mean_square = P::mean_of_products(normalised, normalised);
      // Without eps, a row past the last would add NaN to the weight's gradient.
      const float factor = parts[turn].exists ? rsqrtf(mean_square + in.eps) : 0;
#pragma unroll
      for (int i = 0; i < P::kRun; ++i) {
        const Activated gate = logistic<kSilu>(of_gate[i]);
        normalised[i] *= factor;
        const float product = of_normalised[i] * normalised[i];
        weight_grads[i] = __fmaf_rn(product, gate.value, weight_grads[i]);
        of_gate[i] = product * weights[i] * gate.slope;
        of_normalised[i] *= weights[i] * gate.value;
      }
      parts[turn].write(gate_grad, of_gate);
      const float mean = P::mean_of_products(of_normalised, normalised);
#pragma unroll
      for (int i = 0; i < P::kRun; ++i)
        normalised[i] = factor * __fmaf_rn(-normalised[i], mean, of_normalised[i]);
      parts[turn].write(x_grad, normalised);
    }
  }

  if (partials == nullptr) return;
  __shared__ Wide by_row[P::kRowsAcross][P::kThreads / P::kRowsAcross];
  by_row[P::row_in_block()][P::column() / P::kRun] = weight_grads;
  __syncthreads();
  for (int column = threadIdx.x; column < P::kSize; column += P::kThreads) {
    float total = 0;
#pragma unroll 16
    for (const auto& sums : by_row) total += sums[column / P::kRun][column % P::kRun];
    partials[i64{blockIdx.x} * P::kSize + column] = total;
  }
}

/// There are many rows of partial sums and few columns, so a block takes only `kSummedColumns`.
template <class Weight>
__global__ void __launch_bounds__(kSumThreads)
    sum_gated_weight_gradients(const float* partials, int rows, int columns, Weight* out) {
  constexpr int kRowsAcross = kSumThreads / kSummedColumns, kAtOnce = 16;
  __shared__ float by_thread[kSummedColumns][kRowsAcross];
  const int column = blockIdx.x * kSummedColumns + threadIdx.x % kSummedColumns;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  float sum = 0;
#pragma unroll 1
  for (int first = threadIdx.x / kSummedColumns; first < rows && column < columns;
       first += kAtOnce * kRowsAcross) {
    float terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int row = first + i * kRowsAcross;
      terms[i] = row < rows ? partials[i64{row} * columns + column] : 0;
    }
#pragma unroll
    for (const float term : terms) sum += term;
  }
  by_thread[threadIdx.x % kSummedColumns][threadIdx.x / kSummedColumns] = sum;
  __syncthreads();
  const int written = blockIdx.x * kSummedColumns + warp_index();
  if (warp_index() >= kSummedColumns || written >= columns) return;
  sum = 0;
#pragma unroll
  for (int row = 0; row < kRowsAcross; row += kWarpSize) sum += by_thread[warp_index()][row + lane_index()];
  sum = reduce_lanes(sum, Sum{});
  if (lane_index() == 0) out[written] = Weight(sum);
}
