// The gradients of the normalised projection, in three steps.
//
// `scale_gradients` makes each token's factors. In `project_gradients` a block owns a strip of columns and a
// run of tokens: it keeps the strip's weights and their gradient in registers, and passes over the residual
// once, which bounds the speed. `finish_weight_gradients` adds the runs in order.
#include "mhc/projection.cuh"

using namespace cukiln;

/// A token's factors: its channels' scaled gradients, padded to whole tiles, then the factor of the residual.
/// The stride also spreads the tensor cores' operands over the banks of shared memory.
__device__ constexpr int factor_stride(int channels) { return round_up(channels, 8) + 4; }

/// Eight lanes take a token.
template <int kColumns, int kChannels, int kThreads>
__global__ void __launch_bounds__(kThreads)
    scale_gradients(const float* __restrict__ grad_out, const float* __restrict__ products,
                    const float* __restrict__ square_sums, float* __restrict__ factors, float eps,
                    i64 tokens) {
  constexpr int kPadded = round_up(kChannels, 8);
  let_next_kernel_start();
  const i64 token = min(global_thread_index() / 8, tokens - 1);
  const bool writes = global_thread_index() / 8 < tokens;
  const int lane = threadIdx.x % 8;
  const float scale = inverse_rms(square_sums[token], kColumns, eps);
  float overlap = 0;
#pragma unroll
  for (int first = 0; first < kPadded; first += 8) {
    const int channel = first + lane;
    const float grad = channel < kChannels ? grad_out[token * kChannels + channel] : 0;
    if (channel < kChannels) overlap += grad * products[token * kChannels + channel];
    if (writes) factors[token * factor_stride(kChannels) + channel] = round_to_tf32(grad * scale);
  }
  overlap = reduce_lanes<8>(overlap, Sum{});
  const float residual_factor = -overlap * scale * scale * scale / kColumns;
  if (writes && lane < 4) factors[token * factor_stride(kChannels) + kPadded + lane] = residual_factor;
}

/// A lane has kRun columns of two tokens of each step of eight: where the first product leaves its results,
/// and where the second wants its operands. `addend` may be `grad_residual` itself.
template <int kStreams, int kHidden, int kChannels, bool kHasAddend, int kRun, int kThreads, int kStages>
__global__ void __launch_bounds__(kThreads)
    project_gradients(Streams residual, Streams addend, ProjectionWeights source, const float* factors,
                      bf16* grad_residual, float* partials, i64 tokens, int tokens_per_block) {
  constexpr int kColumns = kStreams * kHidden;
  constexpr int kTiles = ceil_div(kChannels, 8);
  constexpr int kStride = factor_stride(kChannels);
  using Stored = Vector<bf16, kRun>;
  struct Stage {
    Stored runs[1 + kHasAddend][kTileTokens / 4][kThreads];
    alignas(16) float factors[kTileTokens][kStride];
  };
  auto& stages = dynamic_shared<Stage[kStages]>();
  let_next_kernel_start();

  const int group = lane_index() / 4, member = lane_index() % 4;
  const int wanted = (blockIdx.x * (kThreads / 4) + warp_index() * 8 + group) * kRun;
  const bool inside = wanted < kColumns;
  const int column = inside ? wanted : 0;
  const i64 first = i64{blockIdx.y} * tokens_per_block;
  const int count = min(tokens - first, i64{tokens_per_block});
  const auto row_of = [member](int slot) { return slot / 2 * 8 + 2 * member + slot % 2; };

  // Tokens past the last read as zeros, so that they add nothing to the weights' gradient.
  const auto start_tile = [&](int turn) {
    Stage& stage = stages[u32(turn) % kStages];
    const int start = turn * kTileTokens;
    if (start >= count) return commit_async_copies();
#pragma unroll
    for (int slot = 0; slot < kTileTokens / 4; ++slot) {
      const bool exists = start + row_of(slot) < count;
      const i64 token = exists ? first + start + row_of(slot) : first;
#pragma unroll
      for (int input = 0; input <= kHasAddend; ++input) {
        const bf16* run = (input == 0 ? residual : addend).at(token, column / kHidden, column % kHidden);
        copy_async<sizeof(Stored)>(&stage.runs[input][slot][threadIdx.x], run, exists && inside);
      }
    }
    for (int item = threadIdx.x * 4; item < kTileTokens * kStride; item += kThreads * 4) {
      const bool exists = start + item / kStride < count;
      copy_async<16>(stage.factors[0] + item, exists ? factors + (first + start) * kStride + item : factors,
                     exists);
    }
    commit_async_copies();
  };

  // Of channels 8 * tile + member, and four further.
  Vector<float, kRun> weights[kTiles][2];
  const auto load_weights = [&](const ProjectionWeights& from) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int channel = 4 * i + member;
      weights[i / 2][i % 2] = from.rounded<kRun>(min(channel, kChannels - 1), kColumns, column);
      if (channel >= kChannels) weights[i / 2][i % 2] = {};
    }
  };
  source.norm_weight == nullptr ? load_weights({source.fn, nullptr}) : load_weights(source);
  wait_for_earlier_kernels();
#pragma unroll
  for (int turn = 0; turn < kStages - 1; ++turn) start_tile(turn);

  Quad grad_weights[kTiles][kRun / 2] = {};
#pragma unroll 1
  for (int turn = 0; turn * kTileTokens < count; ++turn) {
    wait_async_copies<kStages - 2>();
    __syncthreads();
    start_tile(turn + kStages - 1);
    const Stage& stage = stages[u32(turn) % kStages];
#pragma unroll 1
    for (int slot = 0; slot < kTileTokens / 4; slot += 2) {
      Vector<float, kRun> x[2];
      const float* own_factors[2] = {stage.factors[row_of(slot)], stage.factors[row_of(slot) + 1]};
      const float* step_factors = stage.factors[slot * 4 + group];
#pragma unroll
      for (int i = 0; i < 2; ++i) x[i] = widen(stage.runs[0][slot + i][threadIdx.x]);

      Quad sums[kRun / 2] = {};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const Vector<float, 2> by_channel{step_factors[8 * tile + member],
                                          step_factors[8 * tile + member + 4]};
        const Vector<float, 2> by_token{own_factors[0][8 * tile + group], own_factors[1][8 * tile + group]};
        const auto& w = weights[tile];
#pragma unroll
        for (int i = 0; i < kRun; i += 2) {
          mma_tf32(sums[i / 2], {w[0][i], w[0][i + 1], w[1][i], w[1][i + 1]}, by_channel);
          mma_tf32(grad_weights[tile][i / 2], {x[0][i], x[0][i + 1], x[1][i], x[1][i + 1]}, by_token);
        }
      }
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        Vector<float, kRun> result;
#pragma unroll
        for (int j = 0; j < kRun; ++j) result[j] = sums[j / 2][j % 2 * 2 + i];
        add_scaled(result, own_factors[i][8 * kTiles], x[i]);
        if constexpr (kHasAddend) add_scaled(result, 1.0f, widen(stage.runs[1][slot + i][threadIdx.x]));
        const int row = turn * kTileTokens + row_of(slot) + i;
        if (inside && row < count)
          store(grad_residual + (first + row) * kColumns + column, narrow<bf16>(result));
      }
    }
  }

#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int channel = i / 2 * 8 + 2 * member + i % 2;
    Vector<float, kRun> sums;
#pragma unroll
    for (int j = 0; j < kRun; ++j) sums[j] = grad_weights[i / 2][j / 2][j % 2 * 2 + i % 2];
    if (inside && channel < kChannels)
      store(partials + (i64{blockIdx.y} * kChannels + channel) * kColumns + column, sums);
  }
}

/// A result, and what is added to it: null, another tensor or the result itself.
struct Accumulated {
  float* result;
  const float* addend;

  CUKILN_DEVICE void write(i64 index, float value) const {
    result[index] = addend != nullptr ? addend[index] + value : value;
  }
};

/// A block takes 32 columns, and a warp every kWarps-th channel.
template <int kColumns, int kChannels, int kWarps>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    finish_weight_gradients(const float* partials, int runs, ProjectionWeights weights, Accumulated grad_fn,
                            Accumulated grad_norm_weight) {
  __shared__ float gain_terms[kWarps][kWarpSize];
  const int column = blockIdx.x * kWarpSize + lane_index();
  const bool inside = column < kColumns, has_gain = weights.norm_weight != nullptr;
  const float gain = inside && has_gain ? weights.norm_weight[column] : 1;
  wait_for_earlier_kernels();
  float gain_term = 0;
  for (int channel = warp_index(); channel < kChannels && inside; channel += kWarps) {
    const i64 index = i64{channel} * kColumns + column;
    const float weight = has_gain ? weights.fn[index] : 0;
    float total = 0;
#pragma unroll 8
    for (int run = 0; run < runs; ++run) total += partials[i64{run} * kChannels * kColumns + index];
    gain_term += total * weight;
    grad_fn.write(index, total * gain);
  }
  if (!has_gain) return;
  gain_terms[warp_index()][lane_index()] = gain_term;
  __syncthreads();
  if (warp_index() != 0 || !inside) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) gain_term += gain_terms[warp][lane_index()];
  grad_norm_weight.write(column, gain_term);
}
