// Collapses the streams into a sublayer's input by a weighted sum, and its gradients.
//
// A thread takes eight columns of every stream; backward, a block takes a token, to sum the weights'
// gradients. Every byte crosses memory once, which bounds the speed.
#include "mhc/mixing.cuh"
#include "mhc/token_sums.cuh"

using namespace cukiln;

template <int kStreams, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads)
    apply_mix_fwd(Streams x, const float* mix, bf16* out, i64 tokens) {
  const auto [token, column] = RunOfThread<kHidden>{};
  if (token >= tokens) return;
  const auto streams = x.runs<kStreams, true>(token, column);
  store(out + token * kHidden + column, collapse(streams, load<kStreams>(mix + token * kStreams)));
}

/// `addend` may be `grad_x` itself.
template <int kStreams, int kHidden, bool kHasAddend, int kThreads>
__global__ void __launch_bounds__(kThreads) apply_mix_bwd(Streams grad_out, Streams x, const float* mix,
                                                          Streams addend, bf16* grad_x, float* grad_mix) {
  const i64 token = blockIdx.x;
  const auto weights = load<kStreams>(mix + token * kStreams);
  float sums[kStreams] = {};
#pragma unroll 1
  for (int column = threadIdx.x * kStreamRun; column < kHidden; column += kThreads * kStreamRun) {
    const WideRun grad = widen(grad_out.run(token, 0, column));
    const auto streams = x.runs<kStreams>(token, column);
    Vector<StoredRun, kStreams> results{};
    if constexpr (kHasAddend) results = addend.runs<kStreams>(token, column);
#pragma unroll
    for (int i = 0; i < kStreams; ++i) {
      WideRun result = widen(results[i]);
      add_scaled(result, weights[i], grad);
      results[i] = narrow<bf16>(result);
      sums[i] = add_products(sums[i], grad, widen(streams[i]));
    }
    store_runs<kHidden>(grad_x, token, column, results);
  }
  write_block_sums<kThreads>(sums, [&](int i, float total) { grad_mix[token * kStreams + i] = total; });
}
