// The gradients of RMS normalisation.
//
// With a weight, a block takes every gridDim-th row and keeps its columns' weight gradients in registers,
// while the coming rows are on their way to shared memory. A second kernel adds the blocks' sums. Memory
// bounds the speed.
#include "common/column_sums.cuh"
#include "common/row_ring.cuh"
#include "norm/row.cuh"

using namespace cukiln;
using namespace cukiln::norm;

/// With `kStages` 0, rows go straight to registers.
template <class R, bool kHasWeight, bool kHasResidual, int kBlocksOnSm, int kStages>
__global__ void __launch_bounds__(R::kThreads, kBlocksOnSm)
    rms_bwd(const __grid_constant__ BackwardArguments at) {
  using Wide = typename R::Wide;
  using Stored = typename R::Stored;
  constexpr int kRun = R::kRun, kInputs = kHasResidual ? 3 : 2;
  // Longer rows have no registers to spare for the weight, or for the residual before it is added.
  constexpr bool kHoldsAll = R::kRuns * kRun <= 16;
  __shared__ float partials[2][R::kThreads / kWarpSize];
  const auto row_of = [&](int input, i64 token) {
    return R::start(input == 0 ? at.x : input == 1 ? at.grad_out : at.residual_grad, token);
  };
  RowRing<larger(kStages, 1), kInputs * R::kRuns, R::kThreads> ring;
  const auto request = [&](i64 token) {
    ring.fill(
        token < at.tokens, at.rstd + token, [](int piece) { return R::has(piece % R::kRuns); },
        [&](int piece) { return row_of(piece / R::kRuns, token) + R::column(piece % R::kRuns); });
  };
#pragma unroll 1
  for (i64 stage = 0; stage < kStages; ++stage) request(blockIdx.x + stage * gridDim.x);

  Wide weight_grads[R::kRuns] = {};
  Stored weights[R::kRuns];
#pragma unroll
  for (int run = 0; run < R::kRuns && kHasWeight && kHoldsAll; ++run) weights[run] = R::read(at.weight, run);
  const auto weighted = [&](const Wide& gradients, int run) {
    return kHasWeight ? multiply(gradients, R::gains(kHoldsAll ? weights[run] : R::read(at.weight, run)))
                      : gradients;
  };
  int turn = 0;
#pragma unroll 1
  for (i64 token = blockIdx.x; token < at.tokens; token += gridDim.x, turn ^= 1) {
    const auto read = [&](int input, int run) {
      if (kStages == 0) return R::read(row_of(input, token), run);
      return R::has(run) ? ring.template read<Stored>(input * R::kRuns + run) : Stored{};
    };
    if constexpr (kStages != 0) ring.wait();
    Stored x[R::kRuns], grad_out[R::kRuns], residual[R::kRuns];
#pragma unroll
    for (int run = 0; run < R::kRuns; ++run) {
      x[run] = read(0, run), grad_out[run] = read(1, run);
      if (kHasResidual && kHoldsAll) residual[run] = read(2, run);
    }
    const float rstd = kStages == 0 ? at.rstd[token] : ring.scalar();
    if (kStages != 0 && kHoldsAll) request(token + i64{kStages} * gridDim.x);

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
      Wide result = kHasResidual ? widen(kHoldsAll ? residual[run] : read(2, run)) : Wide{};
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        result[i] = __fmaf_rn(__fmaf_rn(-normalised[i], mean, gradients[i]), rstd, result[i]);
      R::write(R::start(at.x_grad, token), run, narrow<typename R::T>(result));
    }
    if (kStages != 0 && !kHoldsAll) request(token + i64{kStages} * gridDim.x);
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
