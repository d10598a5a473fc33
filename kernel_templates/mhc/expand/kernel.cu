// Copies an embedding into every stream, and sums the streams' gradients.
//
// A thread takes eight columns of a token. Every byte crosses memory once, which bounds the speed.
#include "mhc/mixing.cuh"

using namespace cukiln;

template <int kStreams, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads) expand_fwd(Streams x, bf16* out, i64 tokens) {
  const auto [token, column] = RunOfThread<kHidden>{};
  if (token >= tokens) return;
  const StoredRun run = x.run(token, 0, column);
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream)
    store(out + (token * kStreams + stream) * kHidden + column, run);
}

template <int kStreams, int kHidden, int kThreads>
__global__ void __launch_bounds__(kThreads) expand_bwd(Streams grad_out, bf16* grad_x, i64 tokens) {
  const auto [token, column] = RunOfThread<kHidden>{};
  if (token >= tokens) return;
  Vector<float, kStreams> ones;
#pragma unroll
  for (int stream = 0; stream < kStreams; ++stream) ones[stream] = 1;
  store(grad_x + token * kHidden + column, collapse(grad_out.runs<kStreams, true>(token, column), ones));
}
