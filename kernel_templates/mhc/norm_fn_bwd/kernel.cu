// The gradients of the normalised projection, in three steps.
//
// `scale_gradients` makes each token's factors. In `project_gradients` a block owns a strip of columns and a
// run of tokens: it keeps the strip's weights and their gradient in registers, and passes over the residual
// once, which bounds the speed. `finish_weight_gradients` adds the runs in order.
#include <cukiln/device/async_copy.cuh>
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
    if (writes) factors[token * factor_stride(kChannels) + channel] = product_for_tf32(grad, scale);
  }
  overlap = reduce_lanes<8>(overlap, Sum{});
  const float residual_factor = -overlap * scale * scale * scale / kColumns;
  if (writes && lane < 4) factors[token * factor_stride(kChannels) + kPadded + lane] = residual_factor;
}

/// Whole rows of a tile are copied in and out, in pieces of 16 bytes. For the products, a lane has kRun
/// columns of two tokens of each step of eight: where the first product leaves its results, and where the
/// second wants its operands. `addend` may be `grad_residual` itself.
template <int kStreams, int kHidden, int kChannels, bool kHasAddend, int kRun, int kThreads, int kStages,
          int kSharedBytes>
__global__ void __launch_bounds__(kThreads)
    project_gradients(Streams residual, Streams addend, ProjectionWeights source, const float* factors,
                      bf16* grad_residual, float* partials, i64 tokens, int tokens_per_block) {
  constexpr int kColumns = kStreams * kHidden;
  constexpr int kStripColumns = kThreads / 4 * kRun;
  constexpr int kPieces = kStripColumns / kStreamRun;
  constexpr int kTiles = ceil_div(kChannels, 8);
  constexpr int kStride = factor_stride(kChannels);
  struct Stage {
    StoredRun pieces[1 + kHasAddend][kTileTokens][kPieces];
    alignas(16) float factors[kTileTokens][kStride];

    /// The swizzle keeps the rows that a warp reads together in different banks.
    CUKILN_DEVICE bf16* at(int input, int row, int column) {
      return pieces[input][row][column / kStreamRun ^ (row & 6)].items + column % kStreamRun;
    }
  };
  static_assert(sizeof(Stage[kStages]) <= kSharedBytes);
  auto& stages = dynamic_shared<Stage[kStages]>();
  let_next_kernel_start();

  const i64 first = i64{blockIdx.y} * tokens_per_block;
  const int count = min(tokens - first, i64{tokens_per_block});
  const int piece = threadIdx.x % kPieces * kStreamRun, piece_column = blockIdx.x * kStripColumns + piece;
  const auto for_each_piece = [&](int turn, auto visit) {
#pragma unroll
    for (int row = 0; row < kTileTokens; row += kThreads / kPieces) {
      const int own_row = row + threadIdx.x / kPieces, token = turn * kTileTokens + own_row;
      visit(stages[u32(turn) % kStages], own_row, first + token, token < count && piece_column < kColumns);
    }
  };
  // Tokens past the last read as zeros, so that they add nothing to the weights' gradient.
  const auto start_rows = [&](int turn) {
    if (turn * kTileTokens >= count) return;
    for_each_piece(turn, [&](Stage& stage, int row, i64 token, bool exists) {
#pragma unroll
      for (int input = 0; input <= kHasAddend; ++input) {
        const Streams& from = input == 0 ? residual : addend;
        copy_async_16(shared_address(stage.at(input, row, piece)),
                      exists ? from.at(token, piece_column / kHidden, piece_column % kHidden) : from.data,
                      exists);
      }
    });
  };
  const auto start_factors = [&](int turn) {
    const int start = turn * kTileTokens;
    for (int item = threadIdx.x * 4; item < kTileTokens * kStride && start < count; item += kThreads * 4) {
      const bool exists = start + item / kStride < count;
      copy_async_16(shared_address(stages[u32(turn) % kStages].factors[0] + item),
                    exists ? factors + (first + start) * kStride + item : factors, exists);
    }
    commit_async_copies();
  };
  const auto store_rows = [&](int turn) {
    for_each_piece(turn, [&](Stage& stage, int row, i64 token, bool exists) {
      if (exists)
        store(grad_residual + token * kColumns + piece_column, load<kStreamRun>(stage.at(0, row, piece)));
    });
  };

  const int group = lane_index() / 4, member = lane_index() % 4;
  const int in_strip = (warp_index() * 8 + group) * kRun;
  const bool inside = blockIdx.x * kStripColumns + in_strip < kColumns;
  const int column = inside ? blockIdx.x * kStripColumns + in_strip : 0;
  start_rows(0);
  // Of channels 8 * tile + member, and four further.
  Vector<float, kRun> weights[kTiles][2];
  const auto gains = source.gains<kRun>(column);
#pragma unroll
  for (int i = 0; i < 2 * kTiles; ++i) {
    const int channel = 4 * i + member;
    weights[i / 2][i % 2] =
        source.rounded(load<kRun>(source.fn + min(channel, kChannels - 1) * kColumns + column), gains);
    if (channel >= kChannels) weights[i / 2][i % 2] = {};
  }
  wait_for_earlier_kernels();
#pragma unroll
  for (int turn = 0; turn < kStages - 1; ++turn) {
    if (turn > 0) start_rows(turn);
    start_factors(turn);
  }

  Quad grad_weights[kTiles][kRun / 2] = {};
#pragma unroll 1
  for (int turn = 0;; ++turn) {
    wait_async_copies<kStages - 2>();
    __syncthreads();
    if (turn > 0) store_rows(turn - 1);
    if (turn * kTileTokens >= count) break;
    start_rows(turn + kStages - 1);
    start_factors(turn + kStages - 1);
    Stage& stage = stages[u32(turn) % kStages];
#pragma unroll 1
    for (int step = 0; step < kTileTokens; step += 8) {
      const int row = step + 2 * member;
      const float* own_factors[2] = {stage.factors[row], stage.factors[row + 1]};
      const float* step_factors = stage.factors[step + group];
      const Vector<float, kRun> x[2] = {widen(load<kRun>(stage.at(0, row, in_strip))),
                                        widen(load<kRun>(stage.at(0, row + 1, in_strip)))};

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
        if constexpr (kHasAddend) add_scaled(result, 1.0f, widen(load<kRun>(stage.at(1, row + i, in_strip))));
        store(stage.at(0, row + i, in_strip), narrow<bf16>(result));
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
/// A block takes 32 columns, and a thread four of them in one channel.
template <int kColumns, int kChannels>
__global__ void __launch_bounds__(8 * kChannels)
    finish_weight_gradients(const float* partials, int runs, ProjectionWeights weights, Accumulated grad_fn,
                            Accumulated grad_norm_weight) {
  constexpr int kBatch = 8;
  __shared__ Quad gain_terms[kChannels][8];
  const int channel = threadIdx.x / 8, quad = threadIdx.x % 8, wanted = (blockIdx.x * 8 + quad) * 4;
  const bool inside = wanted < kColumns, has_gain = weights.norm_weight != nullptr;
  const int column = inside ? wanted : 0, index = channel * kColumns + column;
  // No kernel of this operation writes these, so they need not wait.
  const Quad gains = weights.gains<4>(column), matrix = has_gain ? load<4>(weights.fn + index) : Quad{};
  Quad result = grad_fn.addend != nullptr ? load<4, 4>(grad_fn.addend + index) : Quad{};
  Quad gain_result =
      grad_norm_weight.addend != nullptr ? load<4, 4>(grad_norm_weight.addend + column) : Quad{};
  wait_for_earlier_kernels();

  Quad total{};
  for (int first = 0; first < runs; first += kBatch) {
    Quad terms[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i < runs) terms[i] = load<4>(partials + i64{first + i} * kChannels * kColumns + index);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) total = total + terms[i];
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    result[i] += total[i] * gains[i];
    gain_terms[channel][quad][i] = total[i] * matrix[i];
  }
  if (inside) store<4>(grad_fn.result + index, result);
  if (!has_gain) return;
  __syncthreads();
  if (channel != 0 || !inside) return;
#pragma unroll 8
  for (int row = 0; row < kChannels; ++row) gain_result = gain_result + gain_terms[row][quad];
  store<4>(grad_norm_weight.result + column, gain_result);
}
