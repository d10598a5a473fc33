// The gradients of the gated norm. Memory bounds the speed.
#include <cukiln/device/async_copy.cuh>

#include "common/logistic.cuh"
#include "norm/gated/part.cuh"

using namespace cukiln;
using namespace cukiln::norm;

/// Brings a thread its parts of a block's rows, one after the other. Aligned ones come through shared memory,
/// where they cost no registers; a thread reads only what it copied itself.
template <class P>
class GradientReader {
 public:
  struct Row {
    P part;
    typename P::Stored input, gate, incoming;
  };

  CUKILN_DEVICE GradientReader(const GatedInputs& in, const Heads& grad_out, u32 begin, u32 end)
      : in_(in), grad_out_(grad_out), row_(begin + P::row_in_block()), end_(end) {
#pragma unroll
    for (int stage = 0; stage < kRowsAhead && P::kIsAligned; ++stage) coming_[stage] = request(stage);
  }

  CUKILN_DEVICE Row next() {
    if constexpr (!P::kIsAligned) {
      const P part = advance();
      return {part, part.read(in_.x), part.read(in_.gate), part.read(grad_out_)};
    }
    wait_async_copies<kRowsAhead - 1>();
    const Row row{coming_[0], place(stage_, 0), place(stage_, 1), place(stage_, 2)};
#pragma unroll
    for (int i = 1; i < kRowsAhead; ++i) coming_[i - 1] = coming_[i];
    coming_[kRowsAhead - 1] = request(stage_);
    stage_ = stage_ + 1 == kRowsAhead ? 0 : stage_ + 1;
    return row;
  }

 private:
  static CUKILN_DEVICE typename P::Stored& place(int stage, int tensor) {
    return dynamic_shared<typename P::Stored[kRowsAhead][3][P::kThreads]>()[stage][tensor][threadIdx.x];
  }
  CUKILN_DEVICE P advance() {
    P part = P::of(in_, row_);
    part.exists &= row_ < end_;
    row_ += P::kRowsAcross;
    return part;
  }
  CUKILN_DEVICE P request(int stage) {
    const P part = advance();
    const Heads* const tensors[] = {&in_.x, &in_.gate, &grad_out_};
#pragma unroll
    for (int i = 0; i < 3; ++i)
      copy_async_16(shared_address(&place(stage, i)), part.exists ? part.address(*tensors[i]) : in_.x.data,
                    part.exists);
    commit_async_copies();
    return part;
  }

  const GatedInputs& in_;
  const Heads& grad_out_;
  u32 row_, end_;
  P coming_[kRowsAhead];
  int stage_ = 0;
};

CUKILN_DEVICE i64 partial_index(int block, int blocks, int column) {
  return (i64{column / kSectorColumns} * blocks + block) * kSectorColumns + column % kSectorColumns;
}

/// Finds each row's RMS again. A block takes `kBlockRows`, and leaves their sum of the weight's gradient.
template <class P, bool kSilu, int kBlockRows>
__global__ void __launch_bounds__(P::kThreads, (P::kIsAligned ? 1024 : 512) / P::kThreads)
    gated_bwd(const __grid_constant__ GatedInputs in, const __grid_constant__ Heads grad_out,
              const __grid_constant__ Heads x_grad, const __grid_constant__ Heads gate_grad,
              float* partials) {
  using Wide = typename P::Wide;
  let_next_kernel_start();
  const auto stored_weights = P::read_weights(in);
  Wide weight_grads{};
  const u32 begin = blockIdx.x * kBlockRows, end = min(begin + kBlockRows, in.rows);
  GradientReader<P> reader(in, grad_out, begin, end);
#pragma unroll 1
  for (u32 first = begin; first < end; first += P::kRowsAcross) {
    const auto row = reader.next();
    const Wide weights = widen(stored_weights);
    Wide normalised = P::values_of(row.input), of_gate = P::values_of(row.gate),
         of_normalised = P::values_of(row.incoming);
    const float mean_square = P::mean_of_products(normalised, normalised);
    // Without eps, a row past the last would add NaN to the weight's gradient.
    const float factor = row.part.exists ? rsqrtf(mean_square + in.eps) : 0;
#pragma unroll
    for (int i = 0; i < P::kRun; ++i) {
      const Activated gate = logistic<kSilu>(of_gate[i]);
      normalised[i] *= factor;
      const float product = of_normalised[i] * normalised[i];
      weight_grads[i] = __fmaf_rn(product, gate.value, weight_grads[i]);
      of_gate[i] = product * weights[i] * gate.slope;
      of_normalised[i] *= weights[i] * gate.value;
    }
    row.part.write(gate_grad, of_gate);
    const float mean = P::mean_of_products(of_normalised, normalised);
#pragma unroll
    for (int i = 0; i < P::kRun; ++i)
      normalised[i] = factor * __fmaf_rn(-normalised[i], mean, of_normalised[i]);
    row.part.write(x_grad, normalised);
  }

  wait_async_copies();
  if (partials == nullptr) return;
  __shared__ Wide by_row[P::kRowsAcross][P::kThreads / P::kRowsAcross];
  by_row[P::row_in_block()][P::column() / P::kRun] = weight_grads;
  __syncthreads();
  for (int column = threadIdx.x; column < P::kSize; column += P::kThreads) {
    float total = 0;
#pragma unroll 16
    for (const auto& sums : by_row) total += sums[column / P::kRun][column % P::kRun];
    partials[partial_index(blockIdx.x, gridDim.x, column)] = total;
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
      terms[i] = row < rows ? partials[partial_index(row, rows, column)] : 0;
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
