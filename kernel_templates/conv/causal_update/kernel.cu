// A short causal convolution of one or a few tokens of each sequence, with states updated in place.
//
// A thread takes one channel of one sequence, so every stride is free. Memory latency bounds the speed: the
// slot is read, and then the state.
#include "common/filter_step.cuh"
#include "conv/sequences.cuh"

using namespace cukiln;
using namespace cukiln::conv;

template <class T, class Weight, class State, int kWidth, bool kSilu, bool kHasDrafts>
__global__ void __launch_bounds__(kThreads)
    causal_update(const __grid_constant__ Convolution conv, const __grid_constant__ UpdateArguments at) {
  using Filter = FilterStep<Weight, State, kWidth, kSilu>;
  const int index = blockIdx.x, channel = blockIdx.y * kThreads + threadIdx.x;
  const bool reports = channel == 0;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (channel >= conv.channels) return;

  Filter filter;
  filter.read_weights(conv.weights, channel);
  const i64 accepted = kHasDrafts ? entry_of(at.accepted, index) : 1;
  const Sequence sequence = sequence_at(conv, index, reports);
  if (sequence.length == 0) return;
  const auto element = [&](const Tokens& tensor, int position) -> T& {
    return static_cast<T*>(tensor.data)[sequence.row * tensor.batch_stride + channel * tensor.channel_stride +
                                        (sequence.begin + position) * tensor.token_stride];
  };
  T upcoming = element(conv.x, 0);
  const i64 slot = accepted >= 1 ? slot_of(conv, at.slots, index, reports) : -1;
  if (slot < 0 || (kHasDrafts && !Filter::has_room(at.pool, accepted, sequence.length))) {
    if (slot >= 0 && reports) report(conv.faults, FaultCause::bad_slot);
#pragma unroll 1
    for (int position = 0; position < sequence.length; ++position) element(at.out, position) = T{};
    return;
  }

  State* const state = Filter::state_of(at.pool, slot, channel);
  filter.read_state(at.pool, state, kHasDrafts, accepted);
#pragma unroll 1
  for (int position = 0; position < sequence.length; ++position) {
    const T input = upcoming;
    if (position + 1 < sequence.length) upcoming = element(conv.x, position + 1);
    element(at.out, position) = T(filter.step(input));
    filter.write_state(at.pool, state, kHasDrafts, position);
  }
}
