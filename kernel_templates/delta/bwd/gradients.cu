// The gradients of q, k, v, g and beta, from what the two scans left (docs/delta-training.md).
//
// Stretches of 64 tokens are independent. A block stays on its SM and takes one stretch of one key head after
// another, and each value head of its group in turn. A warp has 16 key channels. While the block works on one
// phase, the tiles of the other arrive, and device memory bounds it.
#include <cukiln/device/prefetch.cuh>
#include "delta/bwd/channels.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <class C>
struct StretchWorker {
  using T = typename C::T;
  using Bands = StateBands<C>;

  /// What the first 64 threads hold of their token.
  struct Scalars {
    typename C::Beta beta;
    typename C::G gate;
  };

  const Problem& problem;
  const Gradients& gradients;
  GradientShared<C>& shared = gradient_shared<C>();

  CUKILN_DEVICE void run() {
    i64 job = blockIdx.x;
    Item next = first_item_from(job);
    Scalars scalars = start_values(next);
    while (next.stretch.tokens != 0) {
      const Item item = next;
      const int member = item.head - item.key_head * problem.value_heads_per_key_head;
      const bool ends_group = member + 1 == problem.value_heads_per_key_head;
      const Bands bands(gradients, item);
      if (C::kOverlaps) start_keys(item);
      if (ends_group) {
        next = first_item_from(job += gridDim.x);
      } else {
        ++next.head, ++next.record;
      }
      activate(item, scalars);
      const ChannelGates<C> gates(problem, item);
      wait_async_copies<C::kOverlaps>();
      __syncthreads();

      prefetch_states(next);
      find_pair_gradients<C>();
      shared.values().unscaled.store_to(gradients.v, item.stretch, item.head,
                                        [&](int token, const Vector<T, 8>& piece) {
                                          const float beta = shared.betas[token];
                                          return narrow<T>(scale_rows(widen(piece), {beta, beta}));
                                        });
      KeyGradients sums = gradients_from_states(bands);
      if (!C::kOverlaps) __syncthreads(), start_keys(item);
      wait_async_copies();
      find_norms();
      __syncthreads();

      if (C::kOverlaps) scalars = start_values(next);
      store_beta_gradient(item);
      constexpr int kParts = 2 * (C::kScalarGate ? kScalarParts : C::kHead);
      float* const parts = gradients.parts == nullptr ? nullptr : gradients.parts + item.record * kParts;
      Channels<C>{problem, gates, sums, item.stretch.tokens}.run(parts);
      share_with_group(sums, member != 0, !ends_group);
      if (ends_group && problem.normalises) sum_along_inputs(sums);
      __syncthreads();

      if constexpr (C::kScalarGate) {
        store_scalar_gate_gradient(item, parts);
      } else {
        shared.gates().store_to(gradients.g, item.stretch, item.head);
      }
      if (ends_group) store_key_gradients(item, sums);
      if (!C::kOverlaps) __syncthreads(), scalars = start_values(next);
    }
  }

 private:
  /// A job is a stretch of a key head. Moves on to the block's next one that has tokens, if there is one.
  CUKILN_DEVICE Item first_item_from(i64& job) const {
    const u32 key_heads = problem.value_heads / problem.value_heads_per_key_head;
    for (; job < i64{gradients.stretches} * key_heads; job += gridDim.x) {
      const u32 index = u32(job) / key_heads, key_head = u32(job) % key_heads,
                head = key_head * problem.value_heads_per_key_head;
      const u32 in_row = ceil_div(problem.tokens, kStretchTokens);
      const int first = index % in_row * kStretchTokens;
      const Stretch stretch =
          gradients.table != nullptr
              ? gradients.table[index]
              : Stretch{int(index / in_row), first, smaller(problem.tokens - first, kStretchTokens)};
      if (stretch.tokens != 0)
        return {stretch, int(head), int(key_head), i64{index} * problem.value_heads + head};
    }
    return {};
  }

  template <class Scalar>
  static CUKILN_DEVICE Scalar& of_own_token(const Rows& rows, const Item& item) {
    return *row_of<Scalar>(rows, item.stretch.batch, item.stretch.first_token + threadIdx.x, item.head);
  }

  CUKILN_DEVICE Scalars start_values(const Item& item) const {
    Scalars scalars{};
    if (item.stretch.tokens == 0) return scalars;
    auto& values = shared.values();
    values.incoming.start_loading(gradients.out, item.stretch, item.head);
    values.unscaled.start_loading(gradients.v, item.stretch, item.head);
#pragma unroll
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      copy_async_16(
          shared_address(values.residuals[chunk]) + 16 * threadIdx.x,
          reinterpret_cast<const u8*>(Bands::saved(gradients, item).residuals[chunk]) + 16 * threadIdx.x,
          chunk * kChunkTokens < item.stretch.tokens);
    }
    commit_async_copies();
    if (threadIdx.x < item.stretch.tokens) {
      scalars.beta = of_own_token<typename C::Beta>(problem.beta, item);
      if (C::kScalarGate) scalars.gate = of_own_token<typename C::G>(problem.g, item);
    }
    return scalars;
  }

  CUKILN_DEVICE void start_keys(const Item& item) const {
    shared.keys().q.start_loading(problem.q, item.stretch, item.key_head);
    shared.keys().k.start_loading(problem.k, item.stretch, item.key_head);
    if constexpr (!C::kScalarGate) shared.gates().start_loading(problem.g, item.stretch, item.head);
    commit_async_copies();
  }

  CUKILN_DEVICE void prefetch_states(const Item& item) const {
    const u32 byte = 128 * threadIdx.x;
    if (item.stretch.tokens == 0 || byte >= sizeof(StretchRecord<C::kHead, false>)) return;
    prefetch_to_l2(reinterpret_cast<const u8*>(&Bands::saved(gradients, item)) + byte);
    prefetch_to_l2(reinterpret_cast<const u8*>(&Bands::reversed(gradients, item)) + byte);
  }

  CUKILN_DEVICE void activate(const Item& item, const Scalars& scalars) const {
    if (threadIdx.x >= kStretchTokens) return;
    const bool has_token = threadIdx.x < item.stretch.tokens;
    shared.betas[threadIdx.x] = has_token ? activate_beta(problem, scalars.beta) : 0;
    if constexpr (C::kScalarGate) {
      GateValue gate{};
      const float bias = problem.dt_bias != nullptr ? problem.dt_bias[item.head] : 0;
      if (has_token)
        gate = evaluate_gate<C::kGate>(float(scalars.gate) + bias, __expf(a_log_of(problem, item.head)),
                                       problem.lower_bound);
      shared.log_decays[threadIdx.x] = gate.log_decay;
      shared.by_gate[threadIdx.x] = gate.by_gate, shared.by_a_log[threadIdx.x] = gate.by_a_log;
    }
  }

  /// From the pieces that this thread has loaded itself.
  CUKILN_DEVICE void find_norms() const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      (which == 0 ? shared.keys().q : shared.keys().k)
          .for_own_pieces([&](int token, u32 channel, const T* piece) {
            float squares = 0;
#pragma unroll
            for (const float value : widen(load<8>(piece)).items) squares += value * value;
            squares = reduce_lanes<C::kHead / 8>(squares, Sum{});
            if (channel == 0)
              shared.inverse_norms[which][token] =
                  problem.normalises ? approximate_rsqrt(squares + kNormEpsilon) : 1;
          });
    }
  }

  CUKILN_DEVICE void store_beta_gradient(const Item& item) const {
    if (threadIdx.x >= item.stretch.tokens) return;
    const float beta = shared.betas[threadIdx.x], factor = problem.beta_sigmoid_factor;
    const float slope = factor == 0 ? 1 : beta * (1 - (factor == 2 ? beta / 2 : beta));
    of_own_token<typename C::Beta>(gradients.beta, item) =
        typename C::Beta(shared.beta_gradients[threadIdx.x] * slope);
  }

  CUKILN_DEVICE float sum_of_warps(int which, int token) const {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < C::kWarps; ++warp) sum += shared.channel_sums[which][warp][token];
    return sum;
  }

  CUKILN_DEVICE void store_scalar_gate_gradient(const Item& item, float* parts) const {
    if (threadIdx.x >= kStretchTokens) return;
    const GateValue gate{shared.log_decays[threadIdx.x], shared.by_gate[threadIdx.x],
                         shared.by_a_log[threadIdx.x]};
    const bool has_token = threadIdx.x < item.stretch.tokens;
    const float gradient = has_token
                               ? sum_of_warps(2, threadIdx.x) *
                                     below_floor(gate.log_decay, shared.floors[threadIdx.x / kChunkTokens])
                               : 0;
    if (has_token) of_own_token<typename C::G>(gradients.g, item) = typename C::G(gradient * gate.by_gate);
    if (parts == nullptr) return;
    const float bias_sum = reduce_lanes(gradient * gate.by_gate, Sum{}),
                a_log_sum = reduce_lanes(gradient * gate.by_a_log, Sum{});
    if (lane_index() == 0) parts[warp_index()] = bias_sum, parts[kScalarParts + warp_index()] = a_log_sum;
  }

  /// The heads of a group add up in f32, through memory that stays in L2.
  CUKILN_DEVICE void share_with_group(KeyGradients& sums, bool has_earlier, bool has_later) const {
    constexpr int kRuns = 4 * kChunks;
    float* const own = gradients.group_sums + (i64{blockIdx.x} * kRuns * C::kThreads + threadIdx.x) * 4;
    const auto entry = [&](int run, int i) -> float& {
      return (run < kRuns / 2 ? sums.queries : sums.reading)[run / 2 % kChunks][run % 2 * 4 + i];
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

  CUKILN_DEVICE void sum_along_inputs(const KeyGradients& sums) const {
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      TokenValues products;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        add_rows(products, chunk,
                 multiply((which == 0 ? shared.keys().q : shared.keys().k).channels(chunk),
                          (which == 0 ? sums.queries : sums.reading)[chunk]));
      }
      store_channel_sums(shared.channel_sums[which][warp_index()], products);
    }
  }

  /// A norm passes on only the part of a gradient that lies across its input.
  CUKILN_DEVICE void store_key_gradients(const Item& item, const KeyGradients& sums) const {
    if (threadIdx.x < 2 * kStretchTokens) {
      const int which = threadIdx.x / kStretchTokens, token = threadIdx.x % kStretchTokens;
      const float inverse_norm = shared.inverse_norms[which][token];
      shared.shares[which][token] =
          problem.normalises ? sum_of_warps(which, token) * inverse_norm * inverse_norm : 0;
    }
    __syncthreads();
#pragma unroll
    for (int which = 0; which < 2; ++which) {
      auto& rows = which == 0 ? shared.keys().q : shared.keys().k;
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk) {
        const Vector<float, 4> shares = shared.shares[which].columns(chunk);
        Vector<float, 4> scales = shared.inverse_norms[which].columns(chunk);
#pragma unroll
        for (float& scale : scales.items) scale *= which == 0 ? problem.scale : 1;
        Tile tile = rows.channels(chunk);
#pragma unroll
        for (int i = 0; i < 8; ++i)
          tile[i] = (which == 0 ? sums.queries : sums.reading)[chunk][i] - tile[i] * of_column(shares, i);
        rows.set_channels(chunk, scale_columns(tile, scales));
      }
    }
    __syncthreads();
    shared.keys().q.store_to(gradients.q, item.stretch, item.key_head);
    shared.keys().k.store_to(gradients.k, item.stretch, item.key_head);
  }
};

template <class C>
__global__ void __launch_bounds__(C::kThreads, 256 / C::kThreads)
    delta_gradients(const __grid_constant__ Problem problem, const __grid_constant__ Gradients gradients) {
  wait_for_earlier_kernels();
  StretchWorker<C>{problem, gradients}.run();
}
