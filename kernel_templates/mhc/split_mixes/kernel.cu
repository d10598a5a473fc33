// Turns logits into mixes, and the gradients of that. With kChannels = kStreams, there are read weights only:
// the mix of the model's head.
//
// A thread takes one channel, of one token forward and of several backward. The parameters' gradients are
// summed in f64, within blocks and then over them. Launch latency bounds the speed.
#include <cukiln/device/reduce.cuh>
#include "mhc/split_mixes.cuh"

using namespace cukiln;

template <int kStreams, int kChannels, int kThreads>
__global__ void __launch_bounds__(kThreads)
    split_mixes_fwd(const float* x, i64 x_stride, MixParameters<kStreams> parameters,
                    Mixes<kStreams, float> out, i64 tokens) {
  const u64 index = u64{blockIdx.x} * kThreads + threadIdx.x;
  const i64 token = index / kChannels;
  const int channel = index % kChannels;
  if (token >= tokens) return;
  const int group = kChannels == kStreams ? parameters.kPre : parameters.group_of(channel);
  const float affine =
      parameters.affine(x[token * x_stride + channel], parameters.scale[group], parameters.base[channel]);
  if constexpr (kChannels == kStreams) {
    out.pre[index] = parameters.pre(affine);
  } else {
    out.at(token, channel) = group == parameters.kPre    ? parameters.pre(affine)
                             : group == parameters.kPost ? parameters.post(affine)
                                                         : affine;
  }
}

/// `partials` is (2, kChannels, blocks): the terms of the base's gradient, then of the scale's. If it is
/// null, the head's caller adds up the blocks' rows of `grad_scale` and `grad_base`.
template <int kStreams, int kChannels, int kRows>
__global__ void __launch_bounds__(kChannels* kRows)
    split_mixes_bwd(Mixes<kStreams, const float> grad_out, const float* x, i64 x_stride,
                    MixParameters<kStreams> parameters, float* grad_x, double* partials, float* grad_scale,
                    float* grad_base, i64 tokens) {
  constexpr int kBatch = 4;
  __shared__ double row_sums[kRows][2 * kChannels];
  let_next_kernel_start();
  const int channel = threadIdx.x % kChannels, row = threadIdx.x / kChannels;
  const int group = parameters.group_of(channel);
  const float scale = parameters.scale[group], base = parameters.base[channel];
  const i64 step = gridDim.x * kRows;

  double base_sum = 0, scale_sum = 0;
  for (i64 first = blockIdx.x * kRows + row; first < tokens; first += kBatch * step) {
    float logits[kBatch] = {}, grads[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const i64 token = first + i * step;
      if (token < tokens) logits[i] = x[token * x_stride + channel], grads[i] = grad_out.at(token, channel);
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const i64 token = first + i * step;
      const float gate = parameters.sigmoid(parameters.affine(logits[i], scale, base));
      if (group != parameters.kComb) grads[i] *= gate * (1 - gate);
      if (group == parameters.kPost) grads[i] *= parameters.post_mult;
      if (token < tokens) grad_x[token * kChannels + channel] = grads[i] * scale;
      base_sum += grads[i];
      scale_sum += double(grads[i]) * logits[i];
    }
  }
  row_sums[row][channel] = base_sum;
  row_sums[row][kChannels + channel] = scale_sum;
  __syncthreads();
  if (threadIdx.x >= 2 * kChannels) return;
  double total = 0;
#pragma unroll 8
  for (int i = 0; i < kRows; ++i) total += row_sums[i][threadIdx.x];
  if constexpr (kChannels == kStreams) {
    if (partials == nullptr) {
      double scale_total = total;
      for (int apart = 1; apart < kChannels; apart *= 2)
        scale_total += __shfl_xor_sync((1 << 2 * kChannels) - 1, scale_total, apart);
      if (threadIdx.x < kChannels) grad_base[blockIdx.x * kChannels + threadIdx.x] = total;
      if (threadIdx.x == kChannels) grad_scale[blockIdx.x] = scale_total;
      return;
    }
  }
  partials[threadIdx.x * gridDim.x + blockIdx.x] = total;
}

template <int kStreams, int kChannels, int kThreads>
__global__ void __launch_bounds__(kThreads)
    sum_parameter_gradients(const double* partials, int blocks, float* grad_scale, float* grad_base) {
  constexpr int kLanes = 16;
  __shared__ double scale_terms[kChannels];
  wait_for_earlier_kernels();
  for (int first = 0; first < 2 * kChannels; first += kThreads / kLanes) {
    const int term = first + threadIdx.x / kLanes;
    double total = 0;
#pragma unroll 8
    for (int block = threadIdx.x % kLanes; block < blocks && term < 2 * kChannels; block += kLanes) {
      total += partials[term * blocks + block];
    }
    total = reduce_lanes<kLanes>(total, Sum{});
    if (threadIdx.x % kLanes != 0 || term >= 2 * kChannels) continue;
    if (term < kChannels) {
      grad_base[term] = total;
    } else {
      scale_terms[term - kChannels] = total;
    }
  }
  __syncthreads();
  const int group = threadIdx.x;
  if (group > MixParameters<kStreams>::group_of(kChannels - 1)) return;
  double total = 0;
#pragma unroll
  for (int channel = 0; channel < kChannels; ++channel) {
    if (MixParameters<kStreams>::group_of(channel) == group) total += scale_terms[channel];
  }
  grad_scale[group] = total;
}
