// A linear layer's step between its projections: the convolution of q, k and v, the recurrence and the gated
// norm, all in f32.
//
// A team of blocks takes one key head of one sequence, with every value head that shares it, since only one
// writer may move its convolution state. The team is one block, which takes those heads in turn; or, for a
// batch too small to fill the GPU, a cluster with several blocks for each. A block has two threads for each
// channel, and every token goes through three stages:
//
//   1. The first thread of a channel convolves q and v. The second convolves k, and finds the decay.
//   2. Each warp steps its band of the state, and hands the outputs to the head's first block.
//   3. There, the second thread of each channel normalises it. The states are written.
//
// The recurrence's state is read once and written once for each slot. That bounds the speed of a large batch,
// and the latency of memory that of a small one.
#include <cukiln/device/cluster.cuh>
#include <cukiln/device/prefetch.cuh>

#include "common/filter_step.cuh"
#include "delta/decode/band.cuh"
#include "delta/fused_decode/arguments.cuh"

using namespace cukiln;
using namespace cukiln::delta;

/// The blocks that take `kGroup` value heads: one, or `kHeadBlocks` for each.
template <int kGroup, int kHeadBlocks, bool kIsCluster>
struct Team {
  static constexpr int kHeads = kGroup, kParts = kHeadBlocks;
  static constexpr int kBlocks = kIsCluster ? kGroup * kHeadBlocks : 1, kTurns = kIsCluster ? 1 : kGroup;

  static CUKILN_DEVICE int rank() { return blockIdx.x % kBlocks; }
  static CUKILN_DEVICE int part() { return rank() % kParts; }

  /// A block's shared memory exists once it has called `announce`, which `await_blocks` waits for.
  static CUKILN_DEVICE void announce() {
    if constexpr (kParts > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  static CUKILN_DEVICE void await_blocks() {
    if constexpr (kParts > 1) asm volatile("barrier.cluster.wait;" ::: "memory");
  }
  static CUKILN_DEVICE void hand_to_first_block(float& twin, float value) {
    if constexpr (kParts > 1) {
      asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address_in_block(&twin, rank() - part())),
                   "f"(value)
                   : "memory");
    } else {
      twin = value;
    }
  }
  static CUKILN_DEVICE void meet() {
    if constexpr (kBlocks > 1) {
      asm volatile("barrier.cluster.arrive.release; barrier.cluster.wait.acquire;" ::: "memory");
    } else {
      __syncthreads();
    }
  }
};

template <int kHead>
struct Exchange {
  alignas(16) float q[kHead], k[kHead], v[kHead], decays[kHead];
  /// Another block may be a token ahead.
  alignas(16) float outputs[2][kHead];
};

/// What a thread loads of a token.
template <class T, class G, class Beta>
struct Token {
  T q_or_k;
  T v_or_gate;
  G g;
  Beta beta;
};

template <int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta, class State,
          bool kValueFirst, class Filter, class NormWeight, bool kSiluGate, bool kHasDrafts, class Blocks,
          int kBlocksOnSm>
__global__ void __launch_bounds__(2 * kHead, kBlocksOnSm)
    fused_decode(const __grid_constant__ Problem problem, const __grid_constant__ Surroundings around) {
  constexpr int kWarps = 2 * kHead / kWarpSize;
  using Rows = Band<kHead, State, kValueFirst, kHead / kWarps / Blocks::kParts>;
  constexpr int kOwn = Rows::kOwnChannels;
  __shared__ Exchange<kHead> shared;
  // The band leaves no registers for these.
  __shared__ Filter key_filters[2 * kHead], value_filters[kHead];

  const u32 team = blockIdx.x / Blocks::kBlocks;
  const int sequence = team / around.key_heads, key_head = team % around.key_heads;
  const int first_head = key_head * Blocks::kHeads + Blocks::rank() / Blocks::kParts;
  const int channel = threadIdx.x % kHead;
  const bool is_second = threadIdx.x >= kHead, leads_head = Blocks::part() == 0;
  const Integers& indices = problem.initial.indices;
  const FilterStates& states = around.filter_states;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  const i64 filter_slot = integer_at(indices, sequence);
  const i64 accepted =
      kHasDrafts && around.accepted.data != nullptr ? integer_at(around.accepted, sequence) : 1;
  const Span span = span_of(problem, sequence);
  const int key_part = key_head + (is_second ? around.key_heads : 0);
  const auto value_part = [&](int head) { return 2 * around.key_heads + head; };
  const auto read_token = [&](int token, int head) {
    const T* const v_or_gate = is_second ? row_of<T>(around.gate, span.batch, token, head)
                                         : row_of<T>(around.x, span.batch, token, value_part(head));
    return Token<T, G, Beta>{row_of<T>(around.x, span.batch, token, key_part)[channel], v_or_gate[channel],
                             row_of<G>(problem.g, span.batch, token, head)[kScalarGate ? 0 : channel],
                             *row_of<Beta>(problem.beta, span.batch, token, head)};
  };
  const auto is_slot = [&](i64 slot) {
    return slot >= 0 && slot < problem.initial.slots && slot != problem.initial.padding;
  };
  const bool has_column = accepted >= 1 && accepted <= larger(indices.columns, 1);
  const bool has_room = !kHasDrafts || Filter::has_room(states, accepted, span.end - span.begin);
  const i64 slot = !kHasDrafts ? filter_slot : has_column ? integer_at(indices, sequence, accepted - 1) : -1;
  const bool is_live = span.begin < span.end && is_slot(slot) && is_slot(filter_slot) && has_room;
  if (is_live) Blocks::announce();

#pragma unroll 1
  for (int turn = 0; turn < Blocks::kTurns; ++turn) {
    const int head = first_head + turn;
    const auto output_of = [&](int token) -> T& {
      return row_of<T>(problem.out, span.batch, token, head)[channel];
    };
    if (!is_live) {
#pragma unroll 1
      for (int token = span.begin; token < span.end && is_second && leads_head; ++token)
        output_of(token) = T{};
      continue;
    }
    const auto state_at = [&](int part) {
      return Filter::state_of(states, filter_slot, part * kHead + channel);
    };

    // Nothing is used until every load has started, and the first stage's come first.
    Token<T, G, Beta> inputs = read_token(span.begin, head);
    Filter key_filter, value_filter;
    key_filter.read_weights(around.filter_weights, key_part * kHead + channel);
    key_filter.read_state(states, state_at(key_part), kHasDrafts, accepted);
    if (!is_second) {
      value_filter.read_weights(around.filter_weights, value_part(head) * kHead + channel);
      value_filter.read_state(states, state_at(value_part(head)), kHasDrafts, accepted);
    }
    const float bias =
        problem.dt_bias != nullptr ? problem.dt_bias[kScalarGate ? head : head * kHead + channel] : 0;
    const float a_log = a_log_of(problem, head);
    const auto* const gains = static_cast<const NormWeight*>(around.norm_weight);
    const NormWeight gain = gains != nullptr ? gains[channel] : NormWeight(1.0F);
    Rows band = Rows::numbered(Blocks::part() * kWarps + warp_index());
    band.read(static_cast<const State*>(problem.initial.data) + slot * problem.initial.slot_stride +
              head * kHead * kHead);
    key_filters[threadIdx.x] = key_filter;
    if (!is_second) value_filters[channel] = value_filter;
    Blocks::await_blocks();

#pragma unroll 1
    for (int token = span.begin; token < span.end; ++token) {
      const int position = token - span.begin;
      (is_second ? shared.k : shared.q)[channel] = key_filters[threadIdx.x].step(inputs.q_or_k);
      if (is_second) {
        shared.decays[channel] =
            decay_of(log_decay_of<kGate>(inputs.g + bias, __expf(a_log), problem.lower_bound));
      } else {
        shared.v[channel] = value_filters[channel].step(inputs.v_or_gate);
      }
      const float opened = gain * logistic<kSiluGate>(inputs.v_or_gate).value;
      __syncthreads();

      const int own = lane_index() * kOwn, value = band.first_row + Rows::own_row();
      const float output =
          band.step(problem, load<kOwn>(shared.q + own), load<kOwn>(shared.k + own),
                    load < kScalarGate ? 1 : kOwn > (shared.decays + own), shared.v[value], inputs.beta);
      float* const outputs = shared.outputs[position % 2];
      if (Rows::leads_own_row()) Blocks::hand_to_first_block(outputs[value], output);
      const auto write_band = [&] {
        if (kHasDrafts ? position < indices.columns : token + 1 == span.end)
          band.write(state_of<State, kHead>(problem.final, sequence, head, kHasDrafts ? position : 0));
      };
      // A cluster's barrier would wait for these stores.
      if (Blocks::kBlocks == 1) write_band();
      Blocks::meet();
      if (Blocks::kBlocks > 1) write_band();
      if (token + 1 < span.end) inputs = read_token(token + 1, head);

      if (is_second && leads_head) {
        const auto row = load<kOwn>(outputs + own);
        const float rstd = rsqrtf(__fmaf_rn(dot_over_warp(row, row), 1.0F / kHead, around.norm_eps));
        output_of(token) = T(outputs[channel] * rstd * opened);
      }
      if (!is_second && leads_head)
        value_filters[channel].write_state(states, state_at(value_part(head)), kHasDrafts, position);
      if (Blocks::rank() == 0 && turn == Blocks::kTurns - 1)
        key_filters[threadIdx.x].write_state(states, state_at(key_part), kHasDrafts, position);
    }
  }

  if (key_head != 0 || Blocks::rank() != 0 || warp_index() != 0) return;
  check_sequence(problem, sequence, span, accepted, kHasDrafts);
  if (span.begin < span.end && is_slot(slot) && !has_room) report(problem.faults, FaultCause::bad_slot);
}
