// The steps after a projection that another library ran in splits, whose partial sums are still to be added.
//
// Every rounding is spelled out, so that the fused step has the bits of the separate ones. It gives a block a
// token: one warp makes the mixes while the others' first loads of the residual are on their way. Memory
// bounds the speed.
#include <cukiln/device/prefetch.cuh>
#include <cukiln/device/reduce.cuh>

#include "mhc/mixing.cuh"
#include "mhc/sinkhorn.cuh"
#include "mhc/split_mixes.cuh"

using namespace cukiln;

CUKILN_DEVICE float sum_of_splits(const float* __restrict__ first, i64 stride, int splits) {
  float sum = 0;
#pragma unroll 16
  for (int split = 0; split < splits; ++split) sum = __fadd_rn(sum, first[split * stride]);
  return sum;
}

CUKILN_DEVICE float normaliser(float square_sum, float columns, float eps) {
  return rsqrtf(__fadd_rn(__fdiv_rn(square_sum, columns), eps));
}

template <int kGroups, int kChannels>
__global__ void reduce_partials_fwd(const float* split_products, const float* split_squares, float* products,
                                    float* square_sums, float* out, i64 tokens, int splits, float columns,
                                    float eps) {
  const i64 token = u64(global_thread_index()) / kChannels;
  const int channel = u64(global_thread_index()) % kChannels;
  if (token >= tokens) return;
  float logit = 0;
  for (i64 group = token * kGroups; group < (token + 1) * kGroups; ++group) {
    const float product =
        sum_of_splits(split_products + group * kChannels + channel, tokens * kGroups * kChannels, splits);
    const float square_sum = sum_of_splits(split_squares + group, tokens * kGroups, splits);
    products[group * kChannels + channel] = product;
    if (channel == 0) square_sums[group] = square_sum;
    logit = __fmaf_rn(product, normaliser(square_sum, columns, eps), logit);
  }
  out[token * kChannels + channel] = logit;
}

/// Eight lanes take a group.
template <int kGroups, int kChannels>
__global__ void reduce_partials_bwd(const float* __restrict__ grad_out, const float* __restrict__ products,
                                    const float* __restrict__ square_sums, float* grad_products,
                                    float* grad_square_sums, i64 tokens, float columns, float eps) {
  const bool exists = global_thread_index() / 8 < tokens * kGroups;
  const i64 group = exists ? global_thread_index() / 8 : 0;
  const float square_sum = square_sums[group], factor = normaliser(square_sum, columns, eps);
  float dot = 0;
#pragma unroll
  for (int first = 0; first < kChannels; first += 8) {
    const int channel = first + threadIdx.x % 8;
    if (!exists || channel >= kChannels) continue;
    const float gradient = grad_out[group / kGroups * kChannels + channel];
    dot = __fmaf_rn(gradient, products[group * kChannels + channel], dot);
    grad_products[group * kChannels + channel] = gradient * factor;
  }
  dot = reduce_lanes<8>(dot, Sum{});
  if (exists && threadIdx.x % 8 == 0)
    grad_square_sums[group] = -factor * dot / (2 * (square_sum + eps * columns));
}

template <int kStreams, int kHidden, int kHeld, int kWorkers>
__global__ void __launch_bounds__(kWorkers + kWarpSize)
    pre_fuse_partials(const float* split_products, const float* split_squares, Streams residual,
                      FinishedMixesData<MixParameters<kStreams>> mixes, bf16* layer_input, int splits) {
  constexpr int kChannels = kStreams * (kStreams + 2), kStep = kWorkers * kStreamRun;
  __shared__ alignas(16) float pre[kStreams];
  __shared__ alignas(16) float comb[kStreams * kStreams];
  const i64 token = blockIdx.x, tokens = gridDim.x;
  const int first = (int(threadIdx.x) - kWarpSize) * kStreamRun;
  Vector<StoredRun, kStreams> held[kHeld];
  const auto fetch = [&](int column) {
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (column + i * kStep < kHidden) held[i] = residual.runs<kStreams, true>(token, column + i * kStep);
    }
  };
  if (first >= 0) {
    fetch(first);
  } else {
    // Asked for later, these would queue behind the residual.
    prefetch_to_l1(lane_index() < kChannels ? mixes.parameters.base + lane_index() : mixes.parameters.scale);
    // The last lane of each round adds the squares.
#pragma unroll
    for (int start = 0; start < kChannels; start += kWarpSize - 1) {
      const int channel = start + lane_index();
      const bool is_channel = lane_index() < kWarpSize - 1 && channel < kChannels;
      const float sum =
          sum_of_splits(is_channel ? split_products + token * kChannels + channel : split_squares + token,
                        is_channel ? tokens * kChannels : tokens, splits);
      const float logit = __fmaf_rn(
          sum, normaliser(__shfl_sync(kFullWarp, sum, kWarpSize - 1), kStreams * kHidden, mixes.rms_eps), 0);
      if (!is_channel) continue;
      const float affine = mixes.parameters.affine(channel, logit);
      if (channel < kStreams) {
        pre[channel] = mixes.parameters.pre(affine);
      } else if (channel < 2 * kStreams) {
        mixes.out.post[token * kStreams + channel - kStreams] = mixes.parameters.post(affine);
      } else {
        comb[channel - 2 * kStreams] = affine;
      }
    }
  }
  __syncthreads();
  if (first < 0) {
    if (threadIdx.x != 0) return;
    SquareMatrix<kStreams> matrix{load<kStreams * kStreams>(comb)};
    matrix.sinkhorn(mixes.sinkhorn_repeat, mixes.sinkhorn_eps);
    return store(mixes.out.comb + token * kStreams * kStreams, matrix.items);
  }
#pragma unroll 1
  for (int column = first; column < kHidden; column += kHeld * kStep) {
    if (column != first) fetch(column);
#pragma unroll
    for (int i = 0; i < kHeld; ++i) {
      if (column + i * kStep < kHidden)
        store(layer_input + token * kHidden + column + i * kStep, collapse(held[i], load<kStreams>(pre)));
    }
  }
}
