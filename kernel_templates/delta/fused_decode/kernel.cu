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

  /// By one thread of each block, before the first token.
  static CUKILN_DEVICE void set_up(Mbarrier& delivered) {
    if constexpr (kIsCluster) {
      delivered.init(1);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
  }
  /// Says that this block has read its convolution states, and is ready for a token's outputs.
  static CUKILN_DEVICE void announce() {
    if constexpr (kIsCluster) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
  }
  static CUKILN_DEVICE void await_announcements() {
    if constexpr (kIsCluster) asm volatile("barrier.cluster.wait;" ::: "memory");
  }
  static CUKILN_DEVICE void hand_to_first_block(float& twin, float value, const Mbarrier& delivered) {
    if constexpr (kIsCluster) {
      store_in_block(rank() - part(), reinterpret_cast<int&>(twin), __float_as_int(value), delivered);
    } else {
      twin = value;
    }
  }
  static CUKILN_DEVICE void await_outputs(Mbarrier& delivered, int bytes, int position) {
    if constexpr (kIsCluster) {
      if (threadIdx.x == blockDim.x - 1) delivered.arrive_expecting(bytes);
      delivered.wait(position);
    }
  }
};

/// The band leaves no registers for what a thread keeps from token to token, so that is here too.
template <int kHead, class Filter>
struct Exchange {
  alignas(16) float q[kHead], k[kHead], v[kHead], decays[kHead];
  alignas(16) float outputs[kHead];
  Mbarrier delivered;
  float biases[kHead], slopes[kHead], gains[kHead], opened[kHead];
  /// By thread, and by channel.
  Filter key_filters[2 * kHead], value_filters[kHead];
};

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

/// A thread's channel of a value head, and of its key head.
template <int kHead>
struct Channel {
  int index;
  bool is_second;
  /// Heads of x.
  int q_or_k, v;

  /// The thread's index is read afresh. Otherwise the compiler works out every address once, and spills them.
  CUKILN_DEVICE Channel(const Surroundings& around, int key_head, int head) {
    u32 thread;
    asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
    index = thread % kHead;
    is_second = thread >= kHead;
    q_or_k = key_head + (is_second ? around.key_heads : 0);
    v = 2 * around.key_heads + head;
  }
  CUKILN_DEVICE int of(int head) const { return head * kHead + index; }
};

template <int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta, class State,
          bool kValueFirst, class Filter, class NormWeight, bool kSiluGate, bool kHasDrafts, class Blocks,
          int kOrder>
__global__ void __launch_bounds__(2 * kHead, 2)
    fused_decode(const __grid_constant__ Problem problem, const __grid_constant__ Surroundings around) {
  constexpr int kWarps = 2 * kHead / kWarpSize;
  constexpr int kWarpRows = kHead / kWarps / Blocks::kParts;
  // With several bands, the first is written while the last is still on its way.
  constexpr int kBandRows = kValueFirst ? smaller(8, kWarpRows) : kWarpRows, kBands = kWarpRows / kBandRows;
  using Rows = Band<kHead, State, kValueFirst, kBandRows>;
  constexpr int kOwn = Rows::kOwnChannels, kDecays = kScalarGate ? 1 : kOwn;
  __shared__ Exchange<kHead, Filter> shared;

  const int sequence = blockIdx.x / Blocks::kBlocks / around.key_heads;
  const int key_head = blockIdx.x / Blocks::kBlocks % around.key_heads;
  const bool leads_head = Blocks::part() == 0;
  const Integers& indices = problem.initial.indices;
  const FilterStates& states = around.filter_states;
  // The offsets, the count and the slot are read one after the other, and should not each wait for device
  // memory.
  prefetch_row(indices, sequence);
  if (kHasDrafts) prefetch_row(around.accepted, sequence);
  if (threadIdx.x == 0) Blocks::set_up(shared.delivered);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int first_head = key_head * Blocks::kHeads + Blocks::rank() / Blocks::kParts;
  if (kOrder >= 10 && !kHasDrafts && threadIdx.x == 0) {
    const State* const state = state_of<State, kHead>(problem.initial, sequence, first_head);
    constexpr int kPartElements = kHead * kHead / Blocks::kParts;
    if (state != nullptr)
      asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(state + Blocks::part() * kPartElements),
                   "n"(smaller(kOrder / 10 * 1024, kPartElements * sizeof(State))));
  }
  const Span span = span_of(problem, sequence);

#pragma unroll 1
  for (int turn = 0; turn < Blocks::kTurns && span.begin < span.end; ++turn) {
    const int head = first_head + turn;
    const auto read_token = [&](const Channel<kHead>& channel, int token) {
      const T* const x = row_of<T>(around.x, span.batch, token, 0);
      const T* const gate = row_of<T>(around.gate, span.batch, token, head);
      return Token<T, G, Beta>{x[channel.of(channel.q_or_k)],
                               *(channel.is_second ? gate + channel.index : x + channel.of(channel.v)),
                               row_of<G>(problem.g, span.batch, token, head)[kScalarGate ? 0 : channel.index],
                               *row_of<Beta>(problem.beta, span.batch, token, head)};
    };
    const auto output_of = [&](const Channel<kHead>& channel, int token) -> T& {
      return row_of<T>(problem.out, span.batch, token, head)[channel.index];
    };

    // Nothing is used until every load has started, and those that need no slot do not wait for it.
    Channel<kHead> channel(around, key_head, head);
    Token<T, G, Beta> inputs = read_token(channel, span.begin);
    Filter key_filter, value_filter;
    key_filter.read_weights(around.filter_weights, channel.of(channel.q_or_k));
    value_filter.read_weights(around.filter_weights, channel.of(channel.v));
    const float bias =
        problem.dt_bias != nullptr ? problem.dt_bias[kScalarGate ? head : channel.of(head)] : 0;
    // threadIdx.y is 0. A value that the compiler knows to be uniform is waited for at once.
    const float a_log = a_log_of(problem, head + threadIdx.y);
    const auto* const gains = static_cast<const NormWeight*>(around.norm_weight);
    const NormWeight gain = gains != nullptr ? gains[channel.index] : NormWeight(1.0F);
    const Start<Filter, kHasDrafts> start(problem, around, sequence, span);
    if (!start.has_slots || !start.has_room) {
#pragma unroll 1
      for (int token = span.begin; token < span.end && channel.is_second && leads_head; ++token)
        output_of(channel, token) = T{};
      continue;
    }
    const auto state_at = [&](int x_head) {
      return Filter::state_of(states, start.filter_slot, channel.of(x_head));
    };
    const auto band_at = [&](i64 number) {
      return static_cast<State*>(problem.initial.data) + number * problem.initial.slot_stride +
             head * kHead * kHead;
    };
    key_filter.read_state(states, state_at(channel.q_or_k), kHasDrafts, start.accepted);
    value_filter.read_state(states, state_at(channel.v), kHasDrafts, start.accepted);
    // Otherwise one warp's few loads would queue behind the bands of the others, and the first stage with
    // them.
    if (kOrder % 10 == 1) __syncthreads();
    Rows bands[kBands];
#pragma unroll
    for (int b = 0; b < kBands; ++b) {
      bands[b] = Rows::numbered((Blocks::part() * kBands + b) * kWarps + warp_index());
      bands[b].read(band_at(start.slot));
    }
    shared.key_filters[threadIdx.x] = key_filter;
    if (channel.is_second) {
      shared.biases[channel.index] = bias;
      shared.slopes[channel.index] = __expf(a_log);
      shared.gains[channel.index] = gain;
    } else {
      shared.value_filters[channel.index] = value_filter;
    }

#pragma unroll 1
    for (int token = span.begin; token < span.end; ++token) {
      const int position = token - span.begin, i = channel.index;
      (channel.is_second ? shared.k : shared.q)[i] = shared.key_filters[threadIdx.x].step(inputs.q_or_k);
      if (channel.is_second) {
        shared.decays[i] =
            decay_of(log_decay_of<kGate>(inputs.g + shared.biases[i], shared.slopes[i], problem.lower_bound));
        shared.opened[i] = shared.gains[i] * logistic<kSiluGate>(inputs.v_or_gate).value;
      } else {
        shared.v[i] = shared.value_filters[i].step(inputs.v_or_gate);
      }
      __syncthreads();

      Blocks::announce();
      const int own = lane_index() * kOwn;
      const QueryAndKey<kOwn> query_and_key(problem, load<kOwn>(shared.q + own), load<kOwn>(shared.k + own));
      const auto decays = load<kDecays>(shared.decays + own);
      const float beta = activate_beta(problem, inputs.beta);
      State* written = !kHasDrafts && token + 1 == span.end ? band_at(start.slot) : nullptr;
      if (kHasDrafts && position < indices.columns)
        written = state_of<State, kHead>(problem.final, sequence, head, position);
#pragma unroll
      for (int b = 0; b < kBands; ++b) {
        const int value = bands[b].first_row + Rows::own_row();
        const float output = bands[b].step(query_and_key, decays, shared.v[value], beta);
        if (b == 0) Blocks::await_announcements();
        if (Rows::leads_own_row())
          Blocks::hand_to_first_block(shared.outputs[value], output, shared.delivered);
        bands[b].write(written);
      }
      __syncthreads();

      channel = {around, key_head, head};
      if (token + 1 < span.end) inputs = read_token(channel, token + 1);
      if (channel.is_second && leads_head) {
        Blocks::await_outputs(shared.delivered, sizeof shared.outputs, position);
        const auto row = load<kOwn>(shared.outputs + own);
        const float rstd = rsqrtf(__fmaf_rn(dot_over_warp(row, row), 1.0F / kHead, around.norm_eps));
        output_of(channel, token) = T(shared.outputs[channel.index] * rstd * shared.opened[channel.index]);
      } else if (leads_head) {
        shared.value_filters[channel.index].write_state(states, state_at(channel.v), kHasDrafts, position);
      }
      // The team's last block has no norm to do, if it is one of several for a head.
      if (Blocks::rank() == Blocks::kBlocks - 1 && turn == Blocks::kTurns - 1)
        shared.key_filters[threadIdx.x].write_state(states, state_at(channel.q_or_k), kHasDrafts, position);
    }
  }

  if (key_head != 0 || Blocks::rank() != Blocks::kBlocks / 2 || warp_index() != 0) return;
  const Start<Filter, kHasDrafts> start(problem, around, sequence, span);
  check_sequence(problem, sequence, span, start.accepted, kHasDrafts);
  if (span.begin < span.end && start.has_slots && !start.has_room)
    report(problem.faults, FaultCause::bad_slot);
}
