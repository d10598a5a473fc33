// The gradients of q, k, v, g and beta, from what the two scans left (docs/delta-training.md).
//
// Stretches of 64 tokens are independent. A block stays on its SM and takes one stretch of one key head after
// another, and each value head of its group in turn. A warp has 16 key channels. While the block works on one
// phase, the tiles of the other arrive. Device memory bounds it under a scalar gate, and arithmetic
// otherwise.
#include <cukiln/device/mbarrier.cuh>
#include <cukiln/device/prefetch.cuh>
#include "delta/bwd/channels.cuh"
#include "delta/bwd/norms.cuh"
#include "delta/bwd/scalar_gate.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <class C>
struct StretchWorker {
  using T = typename C::T;
  using Sums = ValueSums<C>;
  /// These warps each see to one number of every token, with two neighbours in a lane.
  static constexpr int kBetaWarp = 0, kGateWarp = C::kWarps - 1;

  const Problem& problem;
  const Gradients& gradients;
  GradientShared<C>& shared = gradient_shared<C>();
  Sums states;
  /// Read an item ahead.
  Vector<typename C::Beta, 2> betas;
  Vector<typename C::G, 2> scalar_gates;
  GateParameters parameters;

  CUKILN_DEVICE void run() {
    u32 job = blockIdx.x;
    Item next = first_item_from(job);
    if (next.stretch.tokens == 0) return;
    start_values(next);
    start_registers(next);
    while (true) {
      const Item item = next;
      const int member = item.head - item.key_head * problem.value_heads_per_key_head;
      const bool ends_group = member + 1 == problem.value_heads_per_key_head;
      // The tiles of q and k stay as they are until the group ends.
      const bool has_new_keys = member == 0 || !C::kOverlaps;
      if (C::kOverlaps) start_keys(item, has_new_keys);
      activate(item);
      if (ends_group) {
        next = first_item_from(job += gridDim.x);
      } else {
        ++next.head, ++next.record;
      }
      const bool goes_on = next.stretch.tokens != 0;
      if (!goes_on) next = item;
      wait_async_copies<C::kOverlaps>();
      fence_async_proxy();
      __syncthreads();

      KeyGradients sums = sum_over_values(item, has_new_keys);
      if (C::kOverlaps && goes_on) start_values(next);
      if (goes_on) prefetch(next);
      store_beta_gradients(item);
      float* const parts = gradients.parts == nullptr
                               ? nullptr
                               : gradients.parts + i64{item.record} * 2 * (C::kScalarGate ? 1 : C::kHead);
      if constexpr (C::kScalarGate) {
        finish_under_scalar_gate<C>(sums, problem.scale);
      } else {
        Channels<C>{
            problem, {parameters, problem.lower_bound, item.stretch.tokens}, sums, item.stretch.tokens}
            .run(parts);
      }
      share_with_group(sums, member != 0, !ends_group);
      start_registers(next);
      if (ends_group && problem.normalises) sum_along_inputs<C>(sums);
      __syncthreads();

      if constexpr (!C::kScalarGate) {
        shared.gates().store_to(gradients.g, item.stretch, item.head);
      } else if (warp_index() == kGateWarp) {
        store_two<typename C::G>(gradients.g, item, scalar_gate_gradients<C>(item.stretch.tokens, parts));
      }
      if (ends_group) {
        pass_through_norms<C>(sums, problem);
        shared.keys().q.store_to(gradients.q, item.stretch, item.key_head);
        shared.keys().k.store_to(gradients.k, item.stretch, item.key_head);
      }
      if (!goes_on) return;
      if (!C::kOverlaps) __syncthreads(), start_values(next);
    }
  }

 private:
  /// Ends with a barrier, after which the tiles of the values are free.
  CUKILN_DEVICE KeyGradients sum_over_values(const Item& item, bool has_new_keys) {
    constexpr int kTurns = 2 * kChunks / C::kWarps;
    const auto of_keys = [](int turn) { return turn + warp_index() / kChunks != 0; };
    StretchTiles pairs[kTurns];
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) pairs[turn] = Sums::pair_sums(of_keys(turn));
    const auto store_pairs = [&] {
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn)
        store_pair_gradients<C>(pairs[turn], of_keys(turn), problem.scale);
    };
    KeyGradients sums;
    states.start_key_sums(sums);
    if (!C::kScalarGate) store_pairs();
    shared.values().gradients[1].store_to(gradients.v, item.stretch, item.head,
                                          [&](int token, const Vector<T, 8>& piece) {
                                            const float beta = shared.betas[token];
                                            return narrow<T>(scale_rows(widen(piece), {beta, beta}));
                                          });
    Sums::finish(sums.queries, sums.reading, sums.writing);
    if (!C::kOverlaps) __syncthreads(), start_keys(item, true);
    wait_async_copies();
    if (has_new_keys) {
      __syncthreads();
      find_norms<C>(problem.normalises);
      if (C::kScalarGate) __syncthreads();
    }
    if (C::kScalarGate) store_pairs();
    __syncthreads();
    return sums;
  }

  /// A job is a stretch of a key head. Moves on to the block's next one that has tokens, if there is one.
  CUKILN_DEVICE Item first_item_from(u32& job) const {
    const u32 key_heads = gradients.key_heads;
    for (; job < gradients.stretches * key_heads; job += gridDim.x) {
      const u32 index = job / key_heads, key_head = job % key_heads,
                head = key_head * problem.value_heads_per_key_head;
      Stretch stretch;
      if (gradients.table != nullptr) {
        stretch = gradients.table[index];
      } else {
        const u32 in_row = ceil_div(u32(problem.tokens), kStretchTokens),
                  first = index % in_row * kStretchTokens;
        stretch = {int(index / in_row), int(first), smaller(problem.tokens - first, kStretchTokens)};
      }
      if (stretch.tokens != 0) return {stretch, int(head), int(key_head), index * problem.value_heads + head};
    }
    return {};
  }

  template <class Scalar>
  static CUKILN_DEVICE Vector<Scalar, 2> load_two(const Rows& rows, const Item& item) {
    const auto one = [&](int token) {
      return *row_of<Scalar>(rows, item.stretch.batch,
                             item.stretch.first_token + smaller(token, item.stretch.tokens - 1), item.head);
    };
    return {one(2 * lane_index()), one(2 * lane_index() + 1)};
  }
  template <class Scalar>
  static CUKILN_DEVICE void store_two(const Rows& rows, const Item& item, const Vector<float, 2>& values) {
    Scalar* const first =
        row_of<Scalar>(rows, item.stretch.batch, item.stretch.first_token + 2 * lane_index(), item.head);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (2 * lane_index() + i < item.stretch.tokens) first[i * rows.token_stride] = Scalar(values[i]);
    }
  }

  CUKILN_DEVICE void start_values(const Item& item) const {
    auto& values = shared.values();
    values.gradients[0].start_loading(gradients.out, item.stretch, item.head);
    values.gradients[1].start_loading(gradients.v, item.stretch, item.head);
    const u32 byte = 16 * fresh_lane_index();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      copy_async_16(
          shared_address(&values.residuals[warp_index()][chunk]) + byte,
          reinterpret_cast<const u8*>(&Sums::saved(gradients, item).residuals[chunk][warp_index()]) + byte,
          chunk * kChunkTokens < item.stretch.tokens);
    }
    commit_async_copies();
  }

  CUKILN_DEVICE void start_registers(const Item& item) {
    states.load_states(gradients, item);
    parameters = GateParameters::of<C::kHead, C::kScalarGate>(problem, item.head);
    betas = {}, scalar_gates = {};
    if (warp_index() == kBetaWarp) betas = load_two<typename C::Beta>(problem.beta, item);
    if (C::kScalarGate && warp_index() == kGateWarp) scalar_gates = load_two<typename C::G>(problem.g, item);
  }

  CUKILN_DEVICE void start_keys(const Item& item, bool are_new) const {
    if (are_new) {
      shared.keys().q.start_loading(problem.q, item.stretch, item.key_head);
      shared.keys().k.start_loading(problem.k, item.stretch, item.key_head);
    }
    if constexpr (!C::kScalarGate) shared.gates().start_loading(problem.g, item.stretch, item.head);
    commit_async_copies();
  }

  /// What has no room in shared memory yet.
  CUKILN_DEVICE void prefetch(const Item& item) const {
    constexpr int kLine = 128;
    const u32 thread = warp_index() * kWarpSize + fresh_lane_index();
    if (kLine * thread < sizeof(StretchRecord<C::kHead, false>)) {
      prefetch_to_l2(reinterpret_cast<const u8*>(&Sums::saved(gradients, item)) + kLine * thread);
      prefetch_to_l2(reinterpret_cast<const u8*>(&Sums::reversed(gradients, item)) + kLine * thread);
    }
    // A row has a thread for every 32 channels.
    const int token = item.stretch.first_token + smaller(thread % kStretchTokens, item.stretch.tokens - 1),
              channel = thread / kStretchTokens * 32;
    const auto fetch = [&](auto element, const Rows& rows, int head) {
      if (channel * sizeof element % kLine == 0)
        prefetch_to_l2(row_of<decltype(element)>(rows, item.stretch.batch, token, head) + channel);
    };
    fetch(T{}, problem.q, item.key_head), fetch(T{}, problem.k, item.key_head);
    if (!C::kScalarGate) fetch(typename C::G{}, problem.g, item.head);
    if (channel != 0) return;
    fetch(typename C::Beta{}, problem.beta, item.head);
    if (C::kScalarGate) fetch(typename C::G{}, problem.g, item.head);
  }

  CUKILN_DEVICE void activate(const Item& item) const {
    const int first = 2 * lane_index();
    if (warp_index() == kBetaWarp) {
#pragma unroll
      for (int i = 0; i < 2; ++i)
        shared.betas[first + i] = first + i < item.stretch.tokens ? activate_beta(problem, betas[i]) : 0;
    }
    if (!C::kScalarGate || warp_index() != kGateWarp) return;
    GateValue gates[2] = {};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (first + i < item.stretch.tokens)
        gates[i] = evaluate_gate<C::kGate>(float(scalar_gates[i]) + parameters.biases[0],
                                           __expf(parameters.a_log), problem.lower_bound);
    }
    note_scalar_gates<C>(gates);
  }

  CUKILN_DEVICE void store_beta_gradients(const Item& item) const {
    if (warp_index() != kBetaWarp) return;
    const auto of = [&](int token) {
      const float beta = shared.betas[token], factor = problem.beta_sigmoid_factor;
      return shared.beta_gradients[token] * (factor == 0 ? 1 : beta * (1 - (factor == 2 ? beta / 2 : beta)));
    };
    store_two<typename C::Beta>(gradients.beta, item, {of(2 * lane_index()), of(2 * lane_index() + 1)});
  }

  /// The heads of a group add up in f32, through memory that stays in L2.
  CUKILN_DEVICE void share_with_group(KeyGradients& sums, bool has_earlier, bool has_later) const {
    constexpr int kRuns = 4 * kChunks;
    float* const own = gradients.group_sums + (i64{blockIdx.x} * kRuns * C::kThreads + threadIdx.x) * 4;
    const auto entry = [&](int run, int i) -> float& {
      return (run < kRuns / 2 ? sums.queries : sums.reading).entries[run % (kRuns / 2) * 4 + i];
    };
    if (has_earlier) {
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        const Vector<float, 4> earlier = load_past_l1<4>(own + run * C::kThreads * 4);
#pragma unroll
        for (int i = 0; i < 4; ++i) entry(run, i) += earlier[i];
      }
    }
    if (!has_later) return;
#pragma unroll
    for (int run = 0; run < kRuns; ++run)
      store_global(own + run * C::kThreads * 4,
                   Vector<float, 4>{entry(run, 0), entry(run, 1), entry(run, 2), entry(run, 3)});
  }
};

template <class C>
__global__ void __launch_bounds__(C::kThreads, 256 / C::kThreads)
    delta_gradients(const __grid_constant__ Problem problem, const __grid_constant__ Gradients gradients) {
  wait_for_earlier_kernels();
  StretchWorker<C>{problem, gradients}.run();
}
