// The gradients of RMS normalisation.
//
// With a weight, a block takes every gridDim-th row and keeps its columns' weight gradients in registers,
// while the coming row is on its way to L2. A second kernel adds the blocks' sums. Memory bounds the speed.
#include <cukiln/device/prefetch.cuh>

#include "common/column_sums.cuh"
#include "norm/row.cuh"

using namespace cukiln;
using namespace cukiln::norm;

template <class R, bool kHasWeight, bool kHasResidual, int kBlocksOnSm>
__global__ void __launch_bounds__(R::kThreads, kBlocksOnSm)
    rms_bwd(const __grid_constant__ BackwardArguments at) {
  using Wide = Vector<float, kRun>;
  __shared__ float partials[2][R::kThreads / kWarpSize];
  Wide weight_grads[R::kRuns] = {};
  const auto weighted = [&](const Wide& gradients, int run) {
    return kHasWeight ? multiply(gradients, widen(R::read(at.weight, run))) : gradients;
  };
  const auto prefetch = [](const Rows& rows, i64 token, int run) {
    prefetch_to_l2(R::start(rows, token) + R::column(run));
  };
  int turn = 0;
#pragma unroll 1
  for (i64 token = blockIdx.x; token < at.tokens; token += gridDim.x, turn ^= 1) {
    typename R::Stored x[R::kRuns], grad_out[R::kRuns];
#pragma unroll
    for (int run = 0; run < R::kRuns; ++run) {
      x[run] = R::read(R::start(at.x, token), run);
      grad_out[run] = R::read(R::start(at.grad_out, token), run);
    }
    const float rstd = at.rstd[token];
#pragma unroll
    for (int run = 0; run < R::kRuns; ++run) {
      if (!R::has(run)) continue;
      if (kHasResidual && token == blockIdx.x) prefetch(at.residual_grad, token, run);
      if (!kHasWeight || token + gridDim.x >= at.tokens) continue;
      prefetch(at.x, token + gridDim.x, run), prefetch(at.grad_out, token + gridDim.x, run);
      if (kHasResidual) prefetch(at.residual_grad, token + gridDim.x, run);
    }
    if (kHasWeight && threadIdx.x == 0 && token + gridDim.x < at.tokens)
      prefetch_to_l1(at.rstd + token + gridDim.x);

    float dot = 0;
#pragma unroll
    for (int run = 0; run < R::kRuns; ++run) {
      const Wide normalised = multiply(widen(x[run]), rstd),
                 incoming = multiply(widen(grad_out[run]), at.out_scale), gradients = weighted(incoming, run);
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        dot = __fmaf_rn(normalised[i], gradients[i], dot);
        weight_grads[run][i] = __fmaf_rn(normalised[i], incoming[i], weight_grads[run][i]);
      }
    }
    const float mean = reduce_block<R::kThreads>(dot, Sum{}, partials[turn]) * (1.0f / R::kHidden);
#pragma unroll
    for (int run = 0; run < R::kRuns; ++run) {
      const Wide normalised = multiply(widen(x[run]), rstd),
                 gradients = weighted(multiply(widen(grad_out[run]), at.out_scale), run);
      Wide result = kHasResidual ? widen(R::read(R::start(at.residual_grad, token), run)) : Wide{};
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        result[i] = __fmaf_rn(__fmaf_rn(-normalised[i], mean, gradients[i]), rstd, result[i]);
      R::write(R::start(at.x_grad, token), run, narrow<typename R::T>(result));
    }
  }
  let_next_kernel_start();
#pragma unroll
  for (int run = 0; run < R::kRuns && kHasWeight; ++run) {
    if (R::has(run))
      store_first<R::kHidden % 4 == 0 ? 16 : 4>(at.partials + i64{blockIdx.x} * R::kHidden + R::column(run),
                                                weight_grads[run], R::kHidden - R::column(run));
  }
}

template <class T>
__global__ void __launch_bounds__(kColumnSumThreads)
    sum_weight_gradients(const float* partials, int rows, int columns, const T* addend, T* out) {
  sum_columns(partials, rows, columns, [&](int column, float total) {
    out[column] = T(addend != nullptr ? float(addend[column]) + total : total);
  });
}
