// Recomputes a weighted SwiGLU from its FP8 input, and gives the gradients of the input (in bf16 and
// quantised) and of the routing weights.
//
// A block takes a row, so that a weight's gradient is summed in a fixed order. A few more blocks
// zero the gradients of the slots that no row has. Two thirds of the traffic is writes, which bound the
// speed.
#include "quant/row_quantiser.cuh"
#include "quant/swiglu.cuh"

using namespace cukiln;

template <int kColumns>
using Bf16Matrix = Matrix<FormatOf<bf16>, kColumns, 16>;

template <class Run, class GradientRun>
struct Inputs {
  Run gates, linears;
  GradientRun gradients;
};

template <class Source, class Gradient, class Quantiser, class Patch, bool kClamped>
__global__ void __launch_bounds__(Patch::kThreads)
    swiglu_backward_and_per_token_cast(Source x, Gradient grad_out, RoutingWeights routing,
                                       const int* slot_to_pos, float limit,
                                       Bf16Matrix<Gradient::kColumns> out,
                                       Bf16Matrix<Source::kColumns> x_grad, Quantiser quantiser,
                                       float* weight_grad, int rows) {
  constexpr int kHidden = Gradient::kColumns;
  constexpr int kRun = Patch::kRun;
  constexpr int kThreads = Patch::kThreads;
  const int row = blockIdx.x - (gridDim.x - rows);
  if (row < 0) {
    const i64 slot = global_thread_index();
    if (slot >= routing.slots) return;
    const u32 pos = slot_to_pos[slot];
    if (pos >= rows || routing.pos_to_slot[pos] != slot) weight_grad[slot] = 0;
    if (rows > 0 && int(pos) >= rows) report(routing.faults, FaultCause::bad_index);
    return;
  }

  const auto fetch = [&](int column) {
    column = min(column, kHidden - kRun);
    const Spot<kRun> spot{row, column};
    return Inputs<decltype(x.fetch(spot)), decltype(grad_out.fetch(spot))>{
        x.fetch(spot), x.fetch(Spot<kRun>{row, kHidden + column}), grad_out.fetch(spot)};
  };
  auto next = fetch(threadIdx.x * kRun);
  const int slot = routing.slot_of(row);
  const float weight = routing.weight_of(slot);
  const bool owns_slot = threadIdx.x == 0 && slot >= 0 && slot_to_pos[slot] == row;
  float dot = 0;
#pragma unroll 1
  for (int first = 0; first < kHidden; first += kThreads * kRun) {
    const int column = first + threadIdx.x * kRun;
    const bool is_inside = kHidden % (kThreads * kRun) == 0 || column < kHidden;
    const auto gates = next.gates.values();
    const auto linears = next.linears.values();
    const auto gradients = next.gradients.values();
    if (first + kThreads * kRun < kHidden) next = fetch(column + kThreads * kRun);
    const auto forward = swiglu<kClamped>(gates, linears, limit);

    Vector<float, kRun> gate_grad, linear_grad;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float z = __fmul_rn(__fmul_rn(gradients[i], weight), forward.sigmoid[i]);
      const float slope = __fmaf_rn(forward.gates[i], __fsub_rn(1, forward.sigmoid[i]), 1);
      gate_grad[i] = kClamped && gates[i] > limit ? 0 : __fmul_rn(__fmul_rn(z, forward.linears[i]), slope);
      linear_grad[i] = kClamped && fabsf(linears[i]) > limit ? 0 : __fmul_rn(z, forward.gates[i]);
      if (is_inside) dot = __fmaf_rn(gradients[i], forward.values[i], dot);
    }
    if (is_inside) {
      out.write(row, column, multiply(forward.values, weight));
      x_grad.write(row, column, gate_grad);
      x_grad.write(row, kHidden + column, linear_grad);
    }
    quantiser.template quantise_group<kRun>(FloatRun<kRun>::of(gate_grad), row, column, is_inside);
    quantiser.template quantise_group<kRun>(FloatRun<kRun>::of(linear_grad), row, kHidden + column,
                                            is_inside);
  }
  __shared__ float partials[kThreads / kWarpSize];
  dot = reduce_block<kThreads>(dot, Sum{}, partials);
  if (owns_slot) weight_grad[slot] = dot;
  if (threadIdx.x == 0 && slot < 0 && routing.has_bad_slot(row))
    report(routing.faults, FaultCause::bad_index);
}
