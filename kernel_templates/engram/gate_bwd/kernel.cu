// The gradients of the gate. Block p takes the p-th run of tokens, and writes row p of the weights' gradient.
//
// In `engram_gate_bwd` a thread owns a run or two of columns of every stream and keeps their weight gradients
// in registers. It copies its own part of the coming rows into shared memory, so one barrier a row, for the
// dot product, is all that joins the threads. Every byte crosses memory once, which bounds the speed.
#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/reduce.cuh>
#include "common/streams.cuh"
#include "engram/arguments.cuh"

using namespace cukiln;

using GateInputs = GateData<Streams>;

/// What the saved values of one token's stream contribute.
struct alignas(16) RowFactors {
  float gate;
  /// The gradient of the dot product, per unit of grad_out . v.
  float slope;
  float x_correction;
  float k_correction;
};

template <int kHidden>
CUKILN_DEVICE RowFactors row_factors(const GateInputs& in, i64 row, float clamp) {
  const float dot = in.dot[row], gate = in.gate_score[row], rstd_x = in.rstd_x[row], rstd_k = in.rstd_k[row];
  const float scale = __frsqrt_rn(float(kHidden)) * rstd_x * rstd_k;
  const bool clamped = dot == 0 || fabsf(dot) * scale < clamp;
  const float slope = clamped ? 0 : gate * (1 - gate) * 0.5f * sqrtf(scale / fabsf(dot));
  return {gate, slope, dot * rstd_x * rstd_x / kHidden, dot * rstd_k * rstd_k / kHidden};
}

/// Writes one run of grad_x and grad_k, and adds to the sums over streams and over tokens.
template <bool kAddResidual>
CUKILN_DEVICE void run_gradients(const RowFactors& factors, float grad_dot, const WideRun& grad_out,
                                 const WideRun& x, const WideRun& k, const WideRun& w, WideRun& grad_v,
                                 WideRun& grad_w, bf16* grad_x, bf16* grad_k) {
  WideRun dx, dk;
#pragma unroll
  for (int i = 0; i < kStreamRun; ++i) {
    dx[i] = __fmaf_rn(grad_dot, k[i] * w[i] - x[i] * factors.x_correction, kAddResidual ? grad_out[i] : 0);
    dk[i] = grad_dot * (x[i] * w[i] - k[i] * factors.k_correction);
    grad_w[i] += grad_dot * (x[i] * k[i]);
    grad_v[i] += factors.gate * grad_out[i];
  }
  store(grad_x, narrow<bf16>(dx));
  store(grad_k, narrow<bf16>(dk));
}

/// The same for a masked token, whose other inputs are not used.
template <bool kAddResidual>
CUKILN_DEVICE void pass_through(const StoredRun& grad_out, bf16* grad_x, bf16* grad_k) {
  store(grad_x, kAddResidual ? grad_out : StoredRun{});
  store(grad_k, StoredRun{});
}

template <int kStreams, int kHidden, bool kAddResidual, bool kHasMask, int kThreads, int kRuns, int kStages,
          int kSharedBytes>
__global__ void __launch_bounds__(kThreads, 1)
    engram_gate_bwd(const __grid_constant__ GateInputs in, GateGradientsData out, float clamp, i64 tokens,
                    int tokens_per_block) {
  enum Slot { kGradOut, kX, kK, kSlots };
  constexpr int kFactorTokens = 128 / kStreams;
  constexpr int kWarps = kThreads / kWarpSize;
  constexpr int kValueStages = 1 + ceil_div(kStages - 1, kStreams);
  using HalfRun = Vector<float, kStreamRun / 2>;
  struct Shared {
    StoredRun stages[kStages][kSlots][kRuns][kThreads];
    StoredRun values[kValueStages][kRuns][kThreads];
    HalfRun weights[kStreams][2][kRuns][kThreads];
    RowFactors factors[kFactorTokens * kStreams];
    float partials[2][kWarpSize];
  };
  static_assert(sizeof(Shared) <= kSharedBytes);
  Shared& shared = dynamic_shared<Shared>();

  const u32 first = blockIdx.x * tokens_per_block;
  const int count = max(min(tokens - first, i64{tokens_per_block}), i64{0});
  const int thread = threadIdx.x;
  const auto for_each_run = [thread](auto visit) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) {
      const int column = (run * kThreads + thread) * kStreamRun;
      if ((run + 1) * kThreads * kStreamRun <= kHidden || column < kHidden) visit(run, column);
    }
  };
  const auto copy = [](auto& slot, const void* source) { copy_async_16(shared_address(&slot), source); };
  const auto start_run = [&](int turn, int stream, int stage, int run, int column) {
    if (turn >= count) return;
    auto& slots = shared.stages[stage];
    copy(slots[kGradOut][run][thread], in.grad_out.at(first + turn, stream, column));
    if (kHasMask && __ldg(in.mask + first + turn) != 0) return;
    if (stream == 0)
      copy(shared.values[u32(turn) % kValueStages][run][thread], in.v.at(first + turn, 0, column));
    copy(slots[kX][run][thread], in.x.at(first + turn, stream, column));
    copy(slots[kK][run][thread], in.k.at(first + turn, stream, column));
  };
  for_each_run([&](int run, int column) {
#pragma unroll
    for (int half = 0; half < 2 * kStreams; ++half) {
      copy(shared.weights[half / 2][half % 2][run][thread],
           in.weights + half / 2 * kHidden + column + half % 2 * (kStreamRun / 2));
    }
  });
#pragma unroll
  for (int stage = 0; stage < kStages; ++stage) {
    for_each_run(
        [&](int run, int column) { start_run(stage / kStreams, stage % kStreams, stage, run, column); });
    commit_async_copies();
  }

  WideRun grad_w[kStreams][kRuns] = {};
  int stage = 0;
#pragma unroll 1
  for (int turn = 0; turn < count; ++turn) {
    if (turn % kFactorTokens == 0) {
      __syncthreads();
#pragma unroll 1
      for (int row = thread; row < min(kFactorTokens, count - turn) * kStreams; row += kThreads) {
        shared.factors[row] = row_factors<kHidden>(in, i64{first + turn} * kStreams + row, clamp);
      }
    }
    const bool is_masked = kHasMask && __ldg(in.mask + first + turn) != 0;
    WideRun grad_v[kRuns] = {};
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      const auto& slots = shared.stages[stage];
      float* const warp_sums = shared.partials[(turn * kStreams + stream) % 2];
      wait_async_copies<kStages - 1>();
      float sum = 0;
      for_each_run([&](int run, int /*column*/) {
        const StoredRun grad_out = slots[kGradOut][run][thread],
                        v = shared.values[u32(turn) % kValueStages][run][thread];
        sum = add_products(sum, widen(grad_out), widen(v));
      });
      sum = reduce_lanes(sum, Sum{});
      if (lane_index() == 0) warp_sums[warp_index()] = sum;
      __syncthreads();

      const RowFactors row = shared.factors[turn % kFactorTokens * kStreams + stream];
      const float grad_dot =
          row.slope * reduce_lanes(lane_index() < kWarps ? warp_sums[lane_index()] : 0.0f, Sum{});
      for_each_run([&](int run, int column) {
        const StoredRun grad_out = slots[kGradOut][run][thread], x = slots[kX][run][thread],
                        k = slots[kK][run][thread];
        start_run(turn + (stream + kStages) / kStreams, (stream + kStages) % kStreams, stage, run, column);
        const Vector<HalfRun, 2> w{shared.weights[stream][0][run][thread],
                                   shared.weights[stream][1][run][thread]};
        const i64 offset = i64{first + turn} * (kStreams * kHidden) + stream * kHidden + column;
        bf16* const grad_k = out.k + (first + turn) * out.k_stride + stream * kHidden + column;
        if (is_masked) return pass_through<kAddResidual>(grad_out, out.x + offset, grad_k);
        run_gradients<kAddResidual>(row, grad_dot, widen(grad_out), widen(x), widen(k), bit_cast<WideRun>(w),
                                    grad_v[run], grad_w[stream][run], out.x + offset, grad_k);
      });
      commit_async_copies();
      stage = stage == kStages - 1 ? 0 : stage + 1;
    }
    for_each_run([&](int run, int column) {
      store(out.v + (first + turn) * out.v_stride + column, narrow<bf16>(grad_v[run]));
    });
  }
  wait_async_copies<0>();
  for_each_run([&](int run, int column) {
#pragma unroll
    for (int stream = 0; stream < kStreams; ++stream) {
      store(out.weights + (i64{blockIdx.x} * kStreams + stream) * kHidden + column, grad_w[stream][run]);
    }
  });
}

/// For rows that outgrow the registers or shared memory: it reads grad_out twice, and sums in its output row.
template <int kStreams, int kHidden, bool kAddResidual, bool kHasMask, int kThreads>
__global__ void __launch_bounds__(kThreads)
    engram_gate_bwd_wide(const __grid_constant__ GateInputs in, GateGradientsData out, float clamp,
                         i64 tokens, int tokens_per_block) {
  constexpr int kStep = kThreads * kStreamRun;
  __shared__ RowFactors factors[kStreams];
  __shared__ float grad_dots[kStreams];
  __shared__ float partials[kStreams][kThreads / kWarpSize];

  const int start = threadIdx.x * kStreamRun;
  float* const grad_w = out.weights + i64{blockIdx.x} * kStreams * kHidden;
  for (int stream = 0; stream < kStreams; ++stream) {
    for (int column = start; column < kHidden; column += kStep)
      store(grad_w + stream * kHidden + column, WideRun{});
  }

  const i64 first = i64{blockIdx.x} * tokens_per_block;
  for (i64 token = first; token < min(first + tokens_per_block, tokens); ++token) {
#pragma unroll 1
    for (int stream = 0; stream < kStreams; ++stream) {
      float sum = 0;
#pragma unroll 2
      for (int column = start; column < kHidden; column += kStep) {
        sum = add_products(sum, widen(in.grad_out.run(token, stream, column)),
                           widen(in.v.run(token, 0, column)));
      }
      sum = reduce_block<kThreads>(sum, Sum{}, partials[stream]);
      if (threadIdx.x != 0) continue;
      factors[stream] = row_factors<kHidden>(in, token * kStreams + stream, clamp);
      grad_dots[stream] = sum * factors[stream].slope;
    }
    __syncthreads();
#pragma unroll 1
    for (int column = start; column < kHidden; column += kStep) {
      WideRun grad_v{};
#pragma unroll 1
      for (int stream = 0; stream < kStreams; ++stream) {
        const int weight = stream * kHidden + column;
        const i64 offset = token * kStreams * kHidden + weight;
        bf16* const grad_k = out.k + token * out.k_stride + weight;
        if (kHasMask && in.mask[token] != 0) {
          pass_through<kAddResidual>(in.grad_out.run(token, stream, column), out.x + offset, grad_k);
          continue;
        }
        WideRun sums = load<kStreamRun>(grad_w + weight);
        run_gradients<kAddResidual>(
            factors[stream], grad_dots[stream], widen(in.grad_out.run(token, stream, column)),
            widen(in.x.run(token, stream, column)), widen(in.k.run(token, stream, column)),
            load<kStreamRun>(in.weights + weight), grad_v, sums, out.x + offset, grad_k);
        store(grad_w + weight, sums);
      }
      store(out.v + token * out.v_stride + column, narrow<bf16>(grad_v));
    }
  }
}
