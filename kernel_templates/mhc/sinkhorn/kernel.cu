// Takes each matrix of logits towards a doubly stochastic one, and the exact derivative of those steps.
//
// A thread takes a matrix. The latency of its chain of steps bounds the speed.
#include "mhc/sinkhorn.cuh"

using namespace cukiln;

template <int kSize, int kThreads>
__global__ void __launch_bounds__(kThreads)
    sinkhorn_fwd(const float* x, i64 x_stride, float* out, int repeat, float eps, i64 tokens) {
  const i64 token = global_thread_index();
  if (token >= tokens) return;
  SquareMatrix<kSize> matrix{load<kSize * kSize>(x + token * x_stride)};
  matrix.sinkhorn(repeat, eps);
  store(out + token * kSize * kSize, matrix.items);
}

/// Turns a step's result and its gradient into the step's input and its gradient.
template <Along kLines, int kSize>
CUKILN_DEVICE void undo_step(SquareMatrix<kSize>& matrix, SquareMatrix<kSize>& grad,
                             const Vector<float, kSize>& divisors) {
#pragma unroll
  for (int line = 0; line < kSize; ++line) {
    float overlap = 0;
#pragma unroll
    for (int i = 0; i < kSize; ++i) overlap += grad.at<kLines>(line, i) * matrix.at<kLines>(line, i);
    const float inverse = quick_reciprocal(divisors[line]);
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      grad.at<kLines>(line, i) = (grad.at<kLines>(line, i) - overlap) * inverse;
      matrix.at<kLines>(line, i) *= divisors[line];
    }
  }
}

/// A step is undone from its divisors alone. Those of kKept rounds fit shared memory; for more, the iteration
/// is replayed.
template <int kSize, int kThreads>
__global__ void __launch_bounds__(kThreads) sinkhorn_bwd(const float* grad_out, const float* x, i64 x_stride,
                                                         float* grad_x, int repeat, float eps, i64 tokens) {
  constexpr int kKept = 20;
  constexpr int kItems = kSize * kSize;
  __shared__ Vector<float, kSize> row_divisors[kKept][kThreads], column_divisors[kKept][kThreads];
  const i64 token = global_thread_index();
  if (token >= tokens) return;

  SquareMatrix<kSize> grad{load<kItems>(grad_out + token * kItems)}, matrix;
#pragma unroll 1
  for (int end = repeat; end > 0; end -= kKept) {
    matrix = {load<kItems>(x + token * x_stride)};
    column_divisors[0][threadIdx.x] = matrix.begin_sinkhorn(eps);
#pragma unroll 1
    for (u32 round = 1; round < end; ++round) {
      row_divisors[round % kKept][threadIdx.x] = matrix.normalise<Along::rows>(eps);
      column_divisors[round % kKept][threadIdx.x] = matrix.normalise<Along::columns>(eps);
    }
#pragma unroll 1
    for (int round = end - 1; round >= max(end - kKept, 0); --round) {
      const auto by_column = column_divisors[u32(round) % kKept][threadIdx.x];
      const auto by_row = row_divisors[u32(round) % kKept][threadIdx.x];
      undo_step<Along::columns>(matrix, grad, by_column);
      if (round > 0) undo_step<Along::rows>(matrix, grad, by_row);
    }
  }

  matrix = {load<kItems>(x + token * x_stride)};
  matrix.softmax_rows();
#pragma unroll
  for (int row = 0; row < kItems; row += kSize) {
    float overlap = 0;
#pragma unroll
    for (int i = row; i < row + kSize; ++i) overlap += grad.items[i] * matrix.items[i];
#pragma unroll
    for (int i = row; i < row + kSize; ++i) grad.items[i] = matrix.items[i] * (grad.items[i] - overlap);
  }
  store(grad_x + token * kItems, grad.items);
}
