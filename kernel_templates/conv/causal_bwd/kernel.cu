// The gradients of a short causal convolution. It computes the sums before the activation again, so x and the
// incoming gradient are read once and nothing else of their size.
//
// A block takes 32 runs of channels. Each warp walks a strip of the body, or one sequence's edge (see
// run.cuh), with the weights' gradients in registers. The block adds its warps' sums, and a second kernel the
// blocks', in an order that the shapes alone fix. Memory bounds the speed.
#include "conv/run.cuh"

using namespace cukiln;
using namespace cukiln::conv;

template <class R>
struct Gradients {
  using Wide = typename R::Wide;
  static constexpr int kSums = R::kWidth + R::kBias;

  const R& run;
  typename R::Window inputs{};
  /// Of the sums before the activation.
  typename R::Window slopes{};
  /// Of each tap, and then of the bias.
  Wide totals[kSums] = {};

  /// For the token that ends `inputs`.
  CUKILN_DEVICE Wide slope_of(Wide incoming, bool adds_to_totals) {
    const Wide sums = run.sum(inputs);
#pragma unroll
    for (int i = 0; i < R::kSize && R::kSilu; ++i)
      incoming[i] = __fmul_rn(incoming[i], logistic<true>(sums[i]).slope);
#pragma unroll
    for (int sum = 0; sum < kSums && adds_to_totals; ++sum) {
#pragma unroll
      for (int i = 0; i < R::kSize; ++i)
        totals[sum][i] = __fmaf_rn(incoming[i], sum < R::kWidth ? inputs.at[sum][i] : 1, totals[sum][i]);
    }
    return incoming;
  }

  /// Of the input at the token that begins `slopes`.
  CUKILN_DEVICE Wide of_input(Wide sums = {}) const {
    const auto weights = widen(run.taps);
#pragma unroll
    for (int i = 0; i < R::kSize * R::kWidth; ++i) {
      const int channel = i / R::kWidth;
      sums[channel] = __fmaf_rn(weights[i], slopes.at[R::kHistory - i % R::kWidth][channel], sums[channel]);
    }
    return sums;
  }
};

/// The last tokens of a sequence, which the final state's gradient reaches. They count as its edge.
CUKILN_DEVICE int tail_of(const BackwardArguments& at) {
  return at.final_grad.data != nullptr ? at.final_grad.columns : 0;
}

template <class R>
CUKILN_DEVICE void walk_edge(const Convolution& conv, const BackwardArguments& at, Gradients<R>& gradients,
                             int index) {
  using Wide = typename R::Wide;
  const R& run = gradients.run;
  if (!run.is_live || index >= conv.sequences) return;
  const Sequence sequence = sequence_at(conv, index, run.channel == 0);
  run.prefetch(conv.x, sequence, 0, 2 * R::kHistory);
  run.prefetch(at.grad_out, sequence, 0, 2 * R::kHistory);
  const int tail_begin = sequence.length - tail_of(at);
  const int end = tail_of(at) != 0 ? sequence.length : min(sequence.length, R::kHistory);
  // The token that is read runs kHistory ahead of the position whose gradient is finished.
#pragma unroll 1
  for (int position = -max(at.initial.columns, 2 * R::kHistory); position < end; ++position) {
    if (position == R::kHistory) position = max(position, tail_begin - 2 * R::kHistory);
    const int ahead = position + R::kHistory;
    Wide slope{};
    if (ahead >= -R::kHistory && ahead < sequence.length) {
      gradients.inputs.push(run.input(conv, sequence, at.initial, index, ahead));
      if (ahead >= 0) {
        const auto incoming = load<R::kSize>(run.address(at.grad_out, sequence.row, sequence.begin + ahead));
        slope = gradients.slope_of(widen(incoming), ahead < R::kHistory);
      }
    }
    gradients.slopes.push(slope);
    const bool is_in_tail = tail_of(at) != 0 && position >= tail_begin;
    const Wide result =
        gradients.of_input(is_in_tail ? run.read_state(at.final_grad, index, position - tail_begin) : Wide{});
    if (position < 0) {
      if (position >= -at.initial.columns)
        run.write_state(at.initial_grad, index, at.initial.columns + position, result);
    } else if (position < R::kHistory || is_in_tail) {
      store_global(run.address(at.x_grad, sequence.row, sequence.begin + position),
                   narrow<typename R::T>(result));
    }
  }
}

/// Reads `kStripTokens`. The last kHistory of them only finish the gradients of those before, and belong to
/// the next strip.
template <int kStripTokens, int kStep, int kAhead, bool kOnce, class R>
CUKILN_DEVICE void walk_strip(const Convolution& conv, const BackwardArguments& at, Gradients<R>& gradients,
                              u32 strip) {
  using T = typename R::T;
  using Stored = typename R::Stored;
  constexpr int kOwnTokens = kStripTokens - R::kHistory;
  const R& run = gradients.run;
  const u32 row_strips = max(ceil_div(conv.tokens, kOwnTokens), 1);
  const int row = strip / row_strips, first = strip % row_strips * kOwnTokens;
  if (row >= conv.batch) return;
  const T* x = run.address(conv.x, row, first);
  const T* grad_out = run.address(at.grad_out, row, first);
  T* x_grad = run.address(at.x_grad, row, first - R::kHistory);

  Stored earlier[R::kHistory], inputs[kStep], incoming[kStep];
  const auto read_step = [&](int done) {
#pragma unroll
    for (int i = 0; i < kStep; ++i) {
      const bool exists = done < kStripTokens && first + done + i < conv.tokens;
      inputs[i] = read_if<kOnce, R::kSize>(exists, x);
      incoming[i] = read_if<kOnce, R::kSize>(exists, grad_out);
      x += conv.x.token_stride, grad_out += at.grad_out.token_stride;
    }
  };
#pragma unroll
  for (int i = 0; i < R::kHistory; ++i)
    earlier[i] =
        read_if<kOnce, R::kSize>(first + i >= R::kHistory, x + (i - R::kHistory) * conv.x.token_stride);
  read_step(0);
#pragma unroll
  for (const Stored& input : earlier) gradients.inputs.push(widen(input));

  // A bit for each coming step: whether its token is inner, and whether the one that it finishes is written.
  u32 inner = 0;
  u64 written = 0;
#pragma unroll 1
  for (int done = 0; done < kStripTokens; done += kStep) {
    if (done % kWarpSize == 0) {
      const int token = first + done + lane_index();
      const Place place = place_of(conv, token);
      const bool is_inner = place.tokens_before >= R::kHistory;
      const bool is_written =
          place.tokens_left == 0 ? token < conv.tokens : is_inner && place.tokens_left > tail_of(at);
      inner = __ballot_sync(kFullWarp, is_inner);
      const u64 votes = __ballot_sync(kFullWarp, is_written);
      if (run.is_live) written |= votes << R::kHistory;
    }
    Stored own_inputs[kStep], own_incoming[kStep];
#pragma unroll
    for (int i = 0; i < kStep; ++i) own_inputs[i] = inputs[i], own_incoming[i] = incoming[i];
    if (kAhead == 1) read_step(done + kStep);
    if (kAhead == 2 && done + kStep < kStripTokens && first + done + 2 * kStep <= conv.tokens) {
#pragma unroll
      for (int i = 0; i < kStep; ++i) {
        prefetch_to_l2(x + i * conv.x.token_stride);
        prefetch_to_l2(grad_out + i * at.grad_out.token_stride);
      }
    }
#pragma unroll
    for (int i = 0; i < kStep; ++i) {
      gradients.inputs.push(widen(own_inputs[i]));
      typename R::Wide slope{};
      if ((inner >> i & 1) != 0)
        slope = gradients.slope_of(widen(own_incoming[i]), i < kStep - R::kHistory || done + i < kOwnTokens);
      gradients.slopes.push(slope);
      if ((written >> i & 1) != 0) store_global(x_grad, narrow<T>(gradients.of_input()));
      x_grad += at.x_grad.token_stride;
    }
    if (kAhead != 1) read_step(done + kStep);
    inner >>= kStep, written >>= kStep;
  }
}

template <class R, int kWarps, int kStripTokens, int kStep, int kAhead, bool kOnce, int kWarpsOnSm>
__global__ void __launch_bounds__(kWarps* kWarpSize, kWarpsOnSm / kWarps)
    causal_bwd(const __grid_constant__ Convolution conv, const __grid_constant__ BackwardArguments at) {
  static_assert(kStripTokens % kWarpSize == 0 && kWarpSize % kStep == 0, "a vote covers whole steps");
  constexpr int kSums = Gradients<R>::kSums, kBlockChannels = kWarpSize * R::kSize;
  __shared__ typename R::Wide by_warp[kWarps][kSums][kWarpSize];
  const u32 partial_row = blockIdx.x / R::warps_of(conv), across = blockIdx.x % R::warps_of(conv);
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  let_next_kernel_start();
  const R run(conv, across);
  Gradients<R> gradients{run};
  if (partial_row < at.edge_rows) {
    walk_edge(conv, at, gradients, partial_row * kWarps + warp);
  } else {
    walk_strip<kStripTokens, kStep, kAhead, kOnce>(conv, at, gradients,
                                                   (partial_row - at.edge_rows) * kWarps + warp);
  }

#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) by_warp[warp][sum][lane_index()] = gradients.totals[sum];
  __syncthreads();
#pragma unroll 1
  for (int item = threadIdx.x; item < kSums * kBlockChannels; item += kWarps * kWarpSize) {
    const int sum = item / kBlockChannels, own = item % kBlockChannels,
              channel = across * kBlockChannels + own;
    float total = 0;
#pragma unroll
    for (const auto& sums : by_warp) total += sums[sum][own / R::kSize][own % R::kSize];
    if (channel < conv.channels)
      at.partials[(i64{partial_row} * kSums + sum) * conv.channels + channel] = total;
  }
}

/// A thread takes one tap, or the bias, of one channel. There are few rows of partial sums, and many columns.
template <class Weight, int kWidth>
__global__ void __launch_bounds__(kThreads)
    sum_filter_gradients(const float* partials, int rows, int channels, Weight* weight_grad,
                         Weight* bias_grad) {
  constexpr int kAtOnce = 24;
  const int channel = global_thread_index(), sum = blockIdx.y;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (channel >= channels) return;
  float total = 0;
#pragma unroll 1
  for (int first = 0; first < rows; first += kAtOnce) {
    float terms[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      terms[i] = first + i < rows ? partials[(i64{first + i} * gridDim.y + sum) * channels + channel] : 0;
#pragma unroll
    for (const float term : terms) total += term;
  }
  (sum < kWidth ? weight_grad[channel * kWidth + sum] : bias_grad[channel]) = Weight(total);
}
