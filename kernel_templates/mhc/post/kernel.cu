// Mixes the streams with each other and adds a sublayer's output to each, and its gradients.
//
// A thread takes a run of columns of every stream; backward, a block takes a token, to sum the mixes'
// gradients. Every byte crosses memory once, which bounds the speed.
#include "mhc/mixing.cuh"
#include "mhc/token_sums.cuh"

using namespace cukiln;

template <int kStreams, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads) post_fwd(Streams x, Streams residual, const float* post_mix,
                                                     const float* comb_mix, bf16* out, i64 tokens) {
  const auto [token, column] = RunOfThread<kHidden>{};
  if (token >= tokens) return;
  const StoredRun output = x.run(token, 0, column);
  const auto streams = residual.runs<kStreams>(token, column);
  store_runs<kHidden>(out, token, column,
                      PostMix<kStreams>::of(post_mix, comb_mix, token).apply(output, streams));
}

template <int kStreams, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads)
    post_bwd(Streams grad_out, Streams x, Streams residual, const float* post_mix, const float* comb_mix,
             bf16* grad_x, bf16* grad_residual, float* grad_post_mix, float* grad_comb_mix) {
  // Eight streams have 72 weights and as many sums, which leave registers for short runs only.
  constexpr int kRun = kStreams <= 4 ? kStreamRun : 2;
  constexpr int kCombs = kStreams * kStreams;
  const i64 token = blockIdx.x;
  const auto mix = PostMix<kStreams>::of(post_mix, comb_mix, token);
  float sums[kCombs + kStreams] = {};
#pragma unroll 1
  for (int column = threadIdx.x * kRun; column < kHidden; column += kThreads * kRun) {
    // The sublayer's output acts as one more source, after the streams.
    Vector<bf16, kRun> grads[kStreams], sources[kStreams + 1];
#pragma unroll
    for (int i = 0; i < kStreams; ++i) grads[i] = load<kRun>(grad_out.at(token, i, column));
#pragma unroll
    for (int i = 0; i <= kStreams; ++i) {
      sources[i] = load<kRun>(i < kStreams ? residual.at(token, i, column) : x.at(token, 0, column));
    }
#pragma unroll
    for (int from = 0; from <= kStreams; ++from) {
      Vector<float, kRun> result{};
#pragma unroll
      for (int to = 0; to < kStreams; ++to) {
        const int index = from * kStreams + to;
        add_scaled(result, from < kStreams ? mix.comb[index % kCombs] : mix.post[to], widen(grads[to]));
        sums[index] = add_products(sums[index], widen(sources[from]), widen(grads[to]));
      }
      bf16* row =
          from < kStreams ? grad_residual + (token * kStreams + from) * kHidden : grad_x + token * kHidden;
      store(row + column, narrow<bf16>(result));
    }
  }
  write_block_sums<kThreads>(sums, [&](int i, float total) {
    (i < kCombs ? grad_comb_mix[token * kCombs + i] : grad_post_mix[token * kStreams + i - kCombs]) = total;
  });
}
