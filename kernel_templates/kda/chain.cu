// Finds the state at the start of each piece of a split sequence: start' = start * transition + built, in
// f32, from the two matrices that the summary pass left for each piece.
//
// A block carries kChainRows rows of one head's state through all the pieces. Each warp multiplies by 16
// rows of the transition, which it loaded a step ahead. The steps are serial, so latency bounds the speed.
#include "kda/problem.cuh"

using namespace cukiln;
using namespace cukiln::kda;

template <int kHead, class State, bool kValueFirst>
__global__ void __launch_bounds__(kHead / kChainChannelsPerWarp * kWarpSize, 2)
    kda_chain(const __grid_constant__ Problem problem, const __grid_constant__ Schedule schedule) {
  constexpr int kWarps = kHead / kChainChannelsPerWarp;
  constexpr int kColumns = kHead / kWarpSize;
  constexpr int kBands = kHead / kChainRows;
  // Of the state itself, a thread owns four neighbouring channels of one row.
  constexpr int kRun = kChainRows * kHead / (kWarps * kWarpSize);
  __shared__ alignas(16) float columns[kHead][kChainRows];
  // Padded, so that the rows fall in different banks.
  __shared__ alignas(16) float partial_sums[kWarps][kChainRows][kHead + kRun];

  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int split_index = blockIdx.x / kBands / problem.value_heads;
  if (split_index >= schedule.counters->split_sequences) return;
  const SplitSequence split = schedule.split_sequences[split_index];
  const int head = blockIdx.x / kBands % problem.value_heads;
  const int row = threadIdx.x % kChainRows;
  const int channel = threadIdx.x / kChainRows * kRun;
  const int value = blockIdx.x % kBands * kChainRows + row;
  const int first_channel = warp_index() * kChainChannelsPerWarp;
  const auto matrices_of = [&](int piece) {
    return piece_state_of<kHead>(problem, schedule, split.first_piece + piece, head);
  };

  const auto transition_row = [&](int piece, int i) {
    const float* matrix = matrices_of(smaller(piece, split.pieces - 2)) + kHead * kHead;
    return load<kColumns>(matrix + (first_channel + i) * kHead + lane_index() * kColumns);
  };
  Vector<float, kColumns> transition[kChainChannelsPerWarp];
#pragma unroll
  for (int i = 0; i < kChainChannelsPerWarp; ++i) transition[i] = transition_row(0, i);

  Vector<float, kRun> state{};
  if (const State* initial = state_of<State, kHead>(problem.initial, split.sequence, head)) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      state[i] = initial[kValueFirst ? value * kHead + channel + i : (channel + i) * kHead + value];
    }
  }

  for (int piece = 0; piece + 1 < split.pieces; ++piece) {
    float* const own = matrices_of(piece) + value * kHead + channel;
    const Vector<float, kRun> built = load<kRun>(own);
#pragma unroll
    for (int i = 0; i < kRun; ++i) columns[channel + i][row] = state[i];
    __syncthreads();
    Vector<float, kColumns> sums[kChainRows] = {};
#pragma unroll
    for (int i = 0; i < kChainChannelsPerWarp; ++i) {
      const auto weights = load<kChainRows>(columns[first_channel + i]);
#pragma unroll
      for (int r = 0; r < kChainRows; ++r) {
#pragma unroll
        for (int column = 0; column < kColumns; ++column)
          sums[r][column] += weights[r] * transition[i][column];
      }
      transition[i] = transition_row(piece + 1, i);
    }
#pragma unroll
    for (int r = 0; r < kChainRows; ++r)
      store(&partial_sums[warp_index()][r][lane_index() * kColumns], sums[r]);
    __syncthreads();
    store(own, state);
    state = built;
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const auto sum = load<kRun>(&partial_sums[warp][row][channel]);
#pragma unroll
      for (int i = 0; i < kRun; ++i) state[i] += sum[i];
    }
  }
  store(matrices_of(split.pieces - 1) + value * kHead + channel, state);
}
