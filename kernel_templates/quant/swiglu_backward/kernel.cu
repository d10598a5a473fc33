// Recomputes a weighted SwiGLU, and gives the gradients of its input, plain and quantised, and of the routing
// weights.
//
// A block takes a row, so that a weight's gradient is summed in a fixed order. Where weights are by slot, a
// few more blocks zero the gradients of the slots that no row has. Writes are most of the traffic, and bound
// the speed.
#include "quant/row_quantiser.cuh"
#include "quant/swiglu.cuh"

using namespace cukiln;

/// Stands for a matrix or a quantiser that is not wanted.
template <class Data>
struct Unwanted : Data {
  template <class Values>
  CUKILN_DEVICE void write(int, int, const Values&) const {}
  template <int kRun, class Run>
  CUKILN_DEVICE void quantise_group(const Run&, int, int, bool) const {}
  template <int kRun>
  CUKILN_DEVICE void clear_group(int, int) const {}
};

template <class Source, class Gradient, class Out, class Grad, class Quantiser, class Patch, bool kClamped>
struct Backward : SwigluBackwardData<Source, Gradient, Out, Grad, Quantiser> {
  static constexpr int kHidden = Gradient::kColumns, kRun = Patch::kRun, kThreads = Patch::kThreads;
  using Data = SwigluBackwardData<Source, Gradient, Out, Grad, Quantiser>;
  using Data::x, Data::grad_out, Data::out, Data::x_grad, Data::quantiser, Data::limit;

  CUKILN_DEVICE auto fetch(int row, int column) const {
    const Spot<kRun> spot{row, min(column, kHidden - kRun)};
    struct {
      decltype(x.fetch(spot)) gates, linears;
      decltype(grad_out.fetch(spot)) gradients;
    } runs{x.fetch(spot), x.fetch(Spot<kRun>{row, kHidden + spot.column}), grad_out.fetch(spot)};
    return runs;
  }

  /// `next` is the thread's first runs. Returns its share of the weight's gradient.
  template <class Runs>
  CUKILN_DEVICE float write_row(int row, Runs next, float weight) const {
    float dot = 0;
#pragma unroll 1
    for (int first = 0; first < kHidden; first += kThreads * kRun) {
      const int column = first + threadIdx.x * kRun;
      const bool is_inside = kHidden % (kThreads * kRun) == 0 || column < kHidden;
      const auto gates = next.gates.values();
      const auto linears = next.linears.values();
      const auto gradients = next.gradients.values();
      if (first + kThreads * kRun < kHidden) next = fetch(row, column + kThreads * kRun);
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
    return dot;
  }

  CUKILN_DEVICE void clear_row(int row) const {
    for (int column = threadIdx.x * kRun; column < 2 * kHidden; column += kThreads * kRun) {
      if (column < kHidden) out.write(row, column, Vector<float, kRun>{});
      x_grad.write(row, column, Vector<float, kRun>{});
      quantiser.template clear_group<kRun>(row, column);
    }
  }

  static CUKILN_DEVICE float block_sum(float dot) {
    __shared__ float partials[kThreads / kWarpSize];
    return reduce_block<kThreads>(dot, Sum{}, partials);
  }
};

template <class Pass>
__global__ void __launch_bounds__(Pass::kThreads)
    swiglu_backward_and_per_token_cast(Pass pass, RoutingWeights routing, const int* slot_to_pos,
                                       float* weight_grad, int rows) {
  const int row = blockIdx.x - (gridDim.x - rows);
  if (row < 0) {
    const i64 slot = global_thread_index();
    if (slot >= routing.slots) return;
    const u32 pos = slot_to_pos[slot];
    if (pos >= rows || routing.pos_to_slot[pos] != slot) weight_grad[slot] = 0;
    if (rows > 0 && int(pos) >= rows) report(routing.faults, FaultCause::bad_index);
    return;
  }
  const auto first_runs = pass.fetch(row, threadIdx.x * Pass::kRun);
  const int slot = routing.slot_of(row);
  const bool owns_slot = threadIdx.x == 0 && slot >= 0 && slot_to_pos[slot] == row;
  const float dot = Pass::block_sum(pass.write_row(row, first_runs, routing.weight_of(slot)));
  if (owns_slot) weight_grad[slot] = dot;
  if (threadIdx.x == 0 && slot < 0 && routing.has_bad_slot(row))
    report(routing.faults, FaultCause::bad_index);
}

template <class Pass, bool kWeighted, bool kHasPadding>
__global__ void __launch_bounds__(Pass::kThreads)
    swiglu_backward(Pass pass, ExpertRows experts, float* weight_grad, int rows) {
  const int row = blockIdx.x;
  if (kHasPadding && row == 0) experts.check(rows);
  if (kHasPadding && experts.is_padding(row)) {
    if (kWeighted && threadIdx.x == 0) weight_grad[row] = 0;
    return pass.clear_row(row);
  }
  const auto first_runs = pass.fetch(row, threadIdx.x * Pass::kRun);
  float dot = pass.write_row(row, first_runs, kWeighted ? experts.weight_of(row) : 1);
  if constexpr (kWeighted) {
    dot = Pass::block_sum(dot);
    if (threadIdx.x == 0) weight_grad[row] = __fmul_rn(dot, experts.factor);
  }
}
