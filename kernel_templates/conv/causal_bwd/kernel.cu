// The gradients of a short causal convolution. It computes the sums before the activation again, so x and the
// incoming gradient are read once and nothing else of their size.
//
// A block takes 32 runs of channels. Each warp walks a strip of the body, or one sequence's edge (see
// run.cuh), with the weights' gradients in registers. The block adds its warps' sums, and a second kernel the
// blocks', in an order that the shapes alone fix. Memory bounds the speed.
#include "conv/causal_bwd/strip_reader.cuh"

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
  if (!run.is_live) return;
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

/// Also reads the next strip's first kHistory tokens, which finish the gradients of this one's last.
template <class Reader, class R>
CUKILN_DEVICE void walk_strip(const Convolution& conv, const BackwardArguments& at, Gradients<R>& gradients,
                              u32 strip, typename Reader::Memory& memory) {
  using T = typename R::T;
  constexpr int kStep = Reader::kStep;
  static_assert(kWarpSize % kStep == 0, "a vote covers whole steps");
  const R& run = gradients.run;
  const int row = strip / at.row_strips, first = strip % at.row_strips * at.strip_tokens;
  const int end = min(first + at.strip_tokens, conv.tokens);
  if (row >= conv.batch) return;

  typename R::Word earlier[R::kHistory];
#pragma unroll
  for (int i = 0; i < R::kHistory; ++i) {
    const int token = first - R::kHistory + i;
    earlier[i] = R::read_if(token >= 0, run.address(conv.x, row, token));
  }
  Reader reader(conv, at.grad_out, run, row, first, min(end + R::kHistory, conv.tokens) - first, memory);
#pragma unroll
  for (const auto& input : earlier) gradients.inputs.push(R::values_of(input));
  T* x_grad = run.address(at.x_grad, row, first - R::kHistory);

  u32 written = 0;
#pragma unroll 1
  for (int token = first; token < end + R::kHistory; token += kWarpSize) {
    const Place place = place_of(conv, token + lane_index());
    const bool is_own = token + lane_index() < end, is_inner = place.tokens_before >= R::kHistory;
    const bool is_written = place.tokens_left == 0 || (is_inner && place.tokens_left > tail_of(at));
    // A bit for each coming token: whether it is inner, is this strip's, and finishes one that is written.
    u32 inner = __ballot_sync(kFullWarp, is_inner);
    u32 added = __ballot_sync(kFullWarp, is_own && is_inner);
    const u32 written_before = written;
    written = __ballot_sync(kFullWarp, is_own && is_written);
    u32 finishing = run.is_live ? __funnelshift_l(written_before, written, R::kHistory) : 0;
#pragma unroll 1
    for (int left = min(end + R::kHistory - token, kWarpSize); left > 0; left -= kStep) {
      const auto tokens = reader.next();
#pragma unroll
      for (int i = 0; i < kStep; ++i, x_grad += at.x_grad.token_stride) {
        gradients.inputs.push(R::values_of(tokens.inputs[i]));
        auto slope = gradients.slope_of(R::values_of(tokens.incoming[i]), (added >> i & 1) != 0);
#pragma unroll
        for (float& value : slope.items) value = (inner >> i & 1) != 0 ? value : 0;
        gradients.slopes.push(slope);
        const auto result = narrow<T>(gradients.of_input());
        if ((finishing >> i & 1) != 0) store_global(x_grad, result);
      }
      inner >>= kStep, added >>= kStep, finishing >>= kStep;
    }
  }
}

template <class R, int kWarps, int kStages>
__global__ void __launch_bounds__(kWarps* kWarpSize, kBackwardWarpsOnSm / kWarps)
    causal_bwd(const __grid_constant__ Convolution conv, const __grid_constant__ BackwardArguments at) {
  using Reader = StripReader<R, kStages>;
  constexpr int kSums = Gradients<R>::kSums;
  union OfWarp {
    typename Reader::Memory ring;
    typename R::Wide totals[kSums][kWarpSize];
  };
  static_assert(sizeof(OfWarp) <= backward_warp_bytes(R::kSize, sizeof(typename R::T), kStages));
  auto& by_warp = dynamic_shared<OfWarp[kWarps]>();
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  const u32 partial_row = blockIdx.x / R::warps_of(conv), item = partial_row * kWarps + warp;
  let_next_kernel_start();
  const R run(conv, blockIdx.x % R::warps_of(conv));
  Gradients<R> gradients{run};
  if (item < conv.sequences) {
    walk_edge(conv, at, gradients, item);
  } else if (conv.tokens > 0) {
    walk_strip<Reader>(conv, at, gradients, item - conv.sequences, by_warp[warp].ring);
  }

  wait_async_copies();
  __syncwarp();
#pragma unroll
  for (int sum = 0; sum < kSums; ++sum) by_warp[warp].totals[sum][lane_index()] = gradients.totals[sum];
  __syncthreads();
#pragma unroll 1
  for (int sum = warp; sum < kSums && run.is_live; sum += kWarps) {
    typename R::Wide total{};
#pragma unroll
    for (const OfWarp& other : by_warp) {
      const auto terms = load<R::kSize>(other.totals[sum][lane_index()].items);
#pragma unroll
      for (int i = 0; i < R::kSize; ++i) total[i] += terms[i];
    }
    store(at.partials + (i64{partial_row} * kSums + sum) * conv.channels + run.channel, total);
  }
}

/// A thread takes one tap, or the bias, of one channel. There are few rows of partial sums, and many columns.
template <class Weight, int kWidth>
__global__ void __launch_bounds__(kThreads)
    sum_filter_gradients(const float* partials, int rows, int channels, Weight* weight_grad,
                         Weight* bias_grad) {
  constexpr int kAtOnce = 32;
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
