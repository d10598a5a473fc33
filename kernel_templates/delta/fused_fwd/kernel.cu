// Moves the convolution's states on, once `delta_chunks` has read them. A thread takes one channel of one
// sequence.
#include "common/filter_step.cuh"
#include "delta/problem.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <int kHead, class T, class State>
__global__ void __launch_bounds__(kHead) advance_filter_states(const __grid_constant__ Problem problem,
                                                               const __grid_constant__ Filtering filtering) {
  const int sequence = blockIdx.x, key_heads = filtering.key_heads;
  const int projection = smaller(int(blockIdx.y) / key_heads, 2), head = blockIdx.y - projection * key_heads;
  const Rows& rows = projection == 0 ? problem.q : projection == 1 ? problem.k : problem.v;
  const FilterStates& states = filtering.states;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const Span span = span_of(problem, sequence);
  const i64 read = slot_of(problem.initial, sequence), written = slot_of(problem.final, sequence);
  const auto state_at = [&](i64 slot, int column) -> State& {
    return filter_state_of<State>(states, slot,
                                  blockIdx.y * kHead + threadIdx.x)[column * states.column_stride];
  };
  // In this order, a short sequence reads each old column before it is overwritten.
#pragma unroll 1
  for (int column = 0; column < states.columns && written >= 0; ++column) {
    const int token = span.end - states.columns + column;
    state_at(written, column) = token >= span.begin
                                    ? State(row_of<T>(rows, span.batch, token, head)[threadIdx.x])
                                : read >= 0 ? state_at(read, column + span.end - span.begin)
                                            : State{};
  }
}
