// Finds the state at the start of each piece of a split sequence: start' = start * transition + built, from
// the two matrices that the summary pass left for each piece. In a head that forgets, all but the first are
// there already.
//
// A block carries 16 rows of one head's state through all the pieces, and each warp 16 channels of them. The
// products are on the tensor cores, with every operand as the sum of two bf16 parts. The steps are serial,
// and reading a transition from L2, which starts a step ahead, bounds each.
#include <cukiln/device/mma.cuh>
#include <cukiln/device/pairs.cuh>
#include "delta/fwd/forgetting.cuh"

using namespace cukiln;
using namespace cukiln::delta;

using Run = Vector<float, 4>;

/// Four values as two pairs, and what rounding left of them.
struct SplitRun {
  u32 high[2];
  u32 low[2];

  CUKILN_DEVICE explicit SplitRun(const Run& run) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      high[i] = pack_pair<bf16>(run[2 * i], run[2 * i + 1]);
      const Vector<float, 2> rounded = unpack_bf16_pair(high[i]);
      low[i] = pack_pair<bf16>(run[2 * i] - rounded[0], run[2 * i + 1] - rounded[1]);
    }
  }
};

// Within each 16 channels, a lane's four places in a fragment stand for four neighbouring channels, both in
// the sums and along the reduced axis. That makes every access 16 bytes wide.
template <int kHead, class State, bool kValueFirst>
__global__ void __launch_bounds__(kHead / 16 * kWarpSize)
    delta_chain(const __grid_constant__ Problem problem, const __grid_constant__ Schedule schedule) {
  constexpr int kSteps = kHead / 16;
  constexpr int kBands = kHead / kChainRows;
  // By the piece's parity, the step, and the high or low part.
  __shared__ Blocks operands[2][kSteps][2][kWarpSize];

  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int split_index = blockIdx.x / kBands / problem.value_heads;
  if (split_index >= schedule.counters->split_sequences) return;
  const SplitSequence split = schedule.split_sequences[split_index];
  const int head = blockIdx.x / kBands % problem.value_heads;
  const int lane = lane_index();
  const int first_value = blockIdx.x % kBands * kChainRows + lane / 4;
  const int channel = 16 * warp_index() + lane % 4 * 4;
  const auto own_run = [&](int piece, int half) {
    return piece_state_of<kHead>(problem, schedule, split.first_piece + piece, head) +
           (first_value + 8 * half) * kHead + channel;
  };

  struct Summary {
    Run built[2];
    Run transition[kSteps][2];
  };
  const auto read_summary = [&](int piece) {
    const int column = 16 * warp_index() + lane / 8 * 4 + lane / 4 % 2;
    const float* const transition =
        piece_state_of<kHead>(problem, schedule, split.first_piece + piece, head) + (kHead + column) * kHead +
        lane % 4 * 4;
    Summary summary;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      summary.built[half] = load<4>(own_run(piece, half));
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        summary.transition[step][half] = load<4>(transition + 2 * half * kHead + 16 * step);
      }
    }
    return summary;
  };
  const bool is_done = forgets<kHead>(problem, schedule, split.sequence, split_index, head);
  Summary upcoming;
  if (!is_done) upcoming = read_summary(1);

  Run state[2] = {};
  if (const State* initial = state_of<State, kHead>(problem.initial, split.sequence, head)) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int value = first_value + i / 4 * 8;
      const int key = channel + i % 4;
      state[i / 4][i % 4] = initial[kValueFirst ? value * kHead + key : key * kHead + value];
    }
  }

  // The first piece gets a copy too, since the last may overwrite the initial state before the first starts.
  const auto keep = [&](int piece) {
    store_global(own_run(piece, 0), state[0]);
    store_global(own_run(piece, 1), state[1]);
  };
  keep(0);
  if (is_done) return;

#pragma unroll 1
  for (int piece = 1; piece < split.pieces; ++piece) {
    const Summary summary = upcoming;
    if (piece + 1 < split.pieces) upcoming = read_summary(piece + 1);
    const SplitRun upper(state[0]);
    const SplitRun lower(state[1]);
    auto& shared = operands[piece % 2];
    shared[warp_index()][0][lane] = {upper.high[0], lower.high[0], upper.high[1], lower.high[1]};
    shared[warp_index()][1][lane] = {upper.low[0], lower.low[0], upper.low[1], lower.low[1]};
    __syncthreads();

    float sums[2][4] = {};
    float refinements[2][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const Blocks high = shared[step][0][lane];
      const Blocks low = shared[step][1][lane];
#pragma unroll
      for (int tile = 0; tile < 2; ++tile) {
        const SplitRun transition(summary.transition[step][tile]);
        mma_16x8x16<bf16>(refinements[tile], low, transition.high[0], transition.high[1]);
        mma_16x8x16<bf16>(sums[tile], high, transition.high[0], transition.high[1]);
        mma_16x8x16<bf16>(refinements[tile], high, transition.low[0], transition.low[1]);
      }
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int half = i / 4, tile = i / 2 % 2, place = 2 * half + i % 2;
      state[half][i % 4] = summary.built[half][i % 4] + (sums[tile][place] + refinements[tile][place]);
    }
    keep(piece);
  }
}
