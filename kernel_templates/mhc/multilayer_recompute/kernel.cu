// Rebuilds the inputs and residuals of consecutive sublayers from their stored mixes and outputs.
//
// A thread carries eight columns of every stream through all layers in registers. Writing the results bounds
// the speed.
#include "mhc/arguments.cuh"
#include "mhc/mixing.cuh"

using namespace cukiln;

template <int kStreams, int kHidden, int kThreads, int kMostLayers>
__global__ void __launch_bounds__(kThreads)
    multilayer_recompute(Streams initial, const __grid_constant__ Vector<Layer, kMostLayers> layers,
                         int layer_count, i64 tokens) {
  const auto [token, column] = RunOfThread<kHidden>{};
  if (token >= tokens) return;
  const i64 offset = token * kHidden + column;
  auto streams = initial.runs<kStreams>(token, column);
#pragma unroll 1
  for (int index = 0; index < layer_count; ++index) {
    const Layer& layer = layers[index];
    const auto pre_mix = load<kStreams>(layer.pre_mix + token * kStreams);
    if (layer.output == nullptr) return store(layer.input + offset, collapse(streams, pre_mix));
    const StoredRun output = load<kStreamRun>(layer.output + offset);
    const auto mix = PostMix<kStreams>::of(layer.post_mix, layer.comb_mix, token);
    store(layer.input + offset, collapse(streams, pre_mix));
    streams = mix.apply(output, streams);
    store_runs<kHidden>(layer.residual, token, column, streams);
  }
}
