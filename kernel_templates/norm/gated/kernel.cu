// RMS normalisation of each head, times a weight and an activated gate. Memory bounds the speed.
#include "common/logistic.cuh"
#include "norm/gated/part.cuh"

using namespace cukiln;
using namespace cukiln::norm;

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
