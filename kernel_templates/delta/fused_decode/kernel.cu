// A linear layer's step between its projections: the convolution of q, k and v, the recurrence and the gated
// norm, all in f32.
//
// A team of blocks takes one key head of one sequence, with every value head that shares it, since only one
// writer may move its convolution state. A block has two threads for each channel, and a token has three
// stages:
//
//   1. The first thread of a channel convolves q and v. The second convolves k, and finds the decay.
//   2. Each warp steps and writes its bands of the state as they arrive, and hands the outputs to the head's
//   first block.
//   3. There, the second thread of each channel normalises it.
//
// The recurrence's state is read once and written once for each slot. That bounds the speed of a large batch,
// and the latency of memory that of a small one.
#include <cukiln/device/prefetch.cuh>

#include "common/filter_step.cuh"
#include "delta/fused_decode/arguments.cuh"
#include "delta/fused_decode/held_bands.cuh"
#include "delta/fused_decode/team.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <int kHead>
struct Exchange {
  alignas(16) float q[kHead], k[kHead], v[kHead], decays[kHead], outputs[kHead];
  Mbarrier delivered;
};

/// The same value, from which the compiler works nothing out before this point. It would wait for a load too
/// soon, or keep every address of the token loop in registers.
template <class T>
CUKILN_DEVICE T from_here(T value) {
  u32 bits = bit_cast<u32>(value);
  asm volatile("" : "+r"(bits));
  return bit_cast<T>(bits);
}

CUKILN_DEVICE void prefetch_row(const Integers& table, int row) {
  if (table.data != nullptr)
    prefetch_to_l2(static_cast<const int*>(table.data) + row * table.row_stride * (table.are_64_bit ? 2 : 1));
}

/// Where a sequence's states lie. The convolution's is always in the slot of the first column.
template <class Filter, bool kHasDrafts>
struct Start {
  i64 filter_slot, slot;
  i64 accepted = 1;
  bool has_slots, has_room = true;

  CUKILN_DEVICE Start(const Problem& problem, const Surroundings& around, int sequence, const Span& span) {
    const Slots& pool = problem.initial;
    slot = filter_slot = integer_at(pool.indices, sequence);
    if constexpr (kHasDrafts) {
      if (around.accepted.data != nullptr) accepted = integer_at(around.accepted, sequence);
      slot = accepted >= 1 && accepted <= pool.indices.columns
                 ? integer_at(pool.indices, sequence, accepted - 1)
                 : -1;
      has_room = Filter::has_room(around.filter_states, accepted, span.end - span.begin);
    }
    const auto is_slot = [&](i64 number) {
      return static_cast<u64>(number) < pool.slots && number != pool.padding;
    };
    has_slots = is_slot(slot) && is_slot(filter_slot);
  }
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
          bool kValueFirst, class Filter, class NormWeight, bool kSiluGate, bool kHasDrafts, class Blocks>
__global__ void __launch_bounds__(2 * kHead, 2)
    fused_decode(const __grid_constant__ Problem problem, const __grid_constant__ Surroundings around) {
  // With keys first, eight rows are one sector. More would spill.
  constexpr int kBandRows = kValueFirst ? 4 : 8;
  using Rows = Band<kHead, State, kValueFirst, kBandRows>;
  constexpr int kThreads = 2 * kHead, kBlockBands = kHead / Blocks::kParts / kBandRows;
  constexpr int kBands = kBlockBands / (kThreads / kWarpSize);
  constexpr int kOwn = Rows::kOwnChannels, kDecays = kScalarGate ? 1 : kOwn;
  using Held = HeldBands<Rows, State, kBands, kThreads>;
  static_assert(sizeof(Held) == kHead * kHead * sizeof(float) / Blocks::kParts);
  Held& held = dynamic_shared<Held>();
  __shared__ Exchange<kHead> shared;

  const int sequence = blockIdx.x / Blocks::kBlocks / around.key_heads;
  const int key_head = blockIdx.x / Blocks::kBlocks % around.key_heads;
  const int channel = threadIdx.x % kHead, first_band = Blocks::part() * kBlockBands;
  const bool is_second = threadIdx.x >= kHead, leads_head = Blocks::part() == 0;
  const int key_channel = (key_head + (is_second ? around.key_heads : 0)) * kHead + channel;
  const FilterStates& states = around.filter_states;
  // The offsets, the count and the slot are read one after the other, and should not each wait for device
  // memory.
  prefetch_row(problem.initial.indices, sequence);
  if (kHasDrafts) prefetch_row(around.accepted, sequence);
  if (threadIdx.x == 0) Blocks::set_up(shared.delivered);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const Span span = span_of(problem, sequence);

#pragma unroll 1
  for (int turn = 0; turn < Blocks::kTurns && span.begin < span.end; ++turn) {
    const int head = key_head * Blocks::kHeads + Blocks::rank() / Blocks::kParts + turn;
    const int value_channel = (2 * around.key_heads + head) * kHead + channel;
    const auto output_of = [&](int token) -> T& {
      return row_of<T>(problem.out, span.batch, token, head)[channel];
    };
    const Start<Filter, kHasDrafts> start(problem, around, sequence, span);
    if (!start.has_slots || !start.has_room) {
#pragma unroll 1
      for (int token = span.begin; token < span.end && is_second && leads_head; ++token)
        output_of(token) = T{};
      continue;
    }
    State* const state = static_cast<State*>(problem.initial.data) +
                         start.slot * problem.initial.slot_stride + head * kHead * kHead;
    held.request(state, first_band, 0);

    // Nothing is used until every load has started.
    const auto read_token = [&](int token) {
      const T* const x = row_of<T>(around.x, span.batch, token, 0);
      const T* const gate = row_of<T>(around.gate, span.batch, token, head);
      return Token<T, G, Beta>{x[key_channel], *(is_second ? gate + channel : x + value_channel),
                               row_of<G>(problem.g, span.batch, token, head)[kScalarGate ? 0 : channel],
                               *row_of<Beta>(problem.beta, span.batch, token, head)};
    };
    Token<T, G, Beta> inputs = read_token(span.begin);
    const auto state_at = [&](int x_channel) {
      return Filter::state_of(states, start.filter_slot, from_here(x_channel));
    };
    Filter key_filter, value_filter;
    key_filter.read_weights(around.filter_weights, key_channel);
    key_filter.read_state(states, state_at(key_channel), kHasDrafts, start.accepted);
    value_filter.read_weights(around.filter_weights, value_channel);
    value_filter.read_state(states, state_at(value_channel), kHasDrafts, start.accepted);
    const float bias =
        problem.dt_bias != nullptr ? problem.dt_bias[kScalarGate ? head : head * kHead + channel] : 0;
    // threadIdx.y is 0. A value that the compiler knows to be uniform is waited for at once.
    const float a_log = a_log_of(problem, head + threadIdx.y);
    const auto* const gains = static_cast<const NormWeight*>(around.norm_weight);
    const NormWeight gain = gains != nullptr ? gains[channel] : NormWeight(1.0F);
    // Otherwise one warp's few loads would queue behind the bands of the others.
    __syncthreads();
#pragma unroll
    for (int band = 1; band < kBands; ++band) held.request(state, first_band, band);

#pragma unroll 1
    for (int token = span.begin; token < span.end; ++token) {
      const int position = token - span.begin;
      const bool is_last = token + 1 == span.end;
      (is_second ? shared.k : shared.q)[channel] = key_filter.step(inputs.q_or_k);
      const float opened = gain * logistic<kSiluGate>(inputs.v_or_gate).value;
      const float beta = activate_beta(problem, inputs.beta);
      if (is_second) {
        shared.decays[channel] =
            decay_of(log_decay_of<kGate>(inputs.g + bias, __expf(from_here(a_log)), problem.lower_bound));
      } else {
        shared.v[channel] = value_filter.step(inputs.v_or_gate);
      }
      Blocks::meet();
      if (!is_second && leads_head)
        value_filter.write_state(states, state_at(value_channel), kHasDrafts, position);
      if (Blocks::rank() == Blocks::kBlocks - 1 && turn == Blocks::kTurns - 1)
        key_filter.write_state(states, state_at(key_channel), kHasDrafts, position);
      if (!is_last) inputs = read_token(from_here(token + 1));

      const int own = lane_index() * kOwn;
      const QueryAndKey<kOwn> query_and_key(problem, load<kOwn>(shared.q + own), load<kOwn>(shared.k + own));
      const auto decays = load<kDecays>(shared.decays + own);
      State* written = !kHasDrafts && is_last ? state : nullptr;
      if (kHasDrafts && position < problem.final.indices.columns)
        written = state_of<State, kHead>(problem.final, sequence, head, position);
#pragma unroll 1
      for (int band = 0; band < kBands; ++band) {
        Rows rows = held.take(first_band, band, position == 0);
        const int value = rows.first_row + Rows::own_row();
        const float output = rows.step(query_and_key, decays, shared.v[value], beta);
        if (Rows::leads_own_row())
          Blocks::hand_to_first_block(shared.outputs[value], output, shared.delivered);
        rows.write(written);
        if (!is_last) held.put_back(rows, band);
      }
      __syncthreads();

      if (!is_second || !leads_head) continue;
      Blocks::await_outputs(shared.delivered, sizeof shared.outputs, position);
      const auto row = load<kOwn>(shared.outputs + own);
      const float rstd = rsqrtf(__fmaf_rn(dot_over_warp(row, row), 1.0F / kHead, around.norm_eps));
      output_of(token) = T(shared.outputs[channel] * rstd * opened);
    }
  }

  if (key_head != 0 || Blocks::rank() != Blocks::kBlocks / 2 || warp_index() != 0) return;
  const Start<Filter, kHasDrafts> start(problem, around, sequence, span);
  check_sequence(problem, sequence, span, start.accepted, kHasDrafts);
  if (span.begin < span.end && start.has_slots && !start.has_room)
    report(problem.faults, FaultCause::bad_slot);
}
