// Quantises with one scale for the whole matrix, in two passes.
//
// In the first, a fixed number of blocks stride over the matrix and each leaves its maximum. In the second,
// every block combines those and casts its patches, last first, so that it starts with what L2 still holds.
// Reading the input twice bounds the speed.
#include <cukiln/device/reduce.cuh>
#include "quant/sources.cuh"

using namespace cukiln;

template <class Source, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    find_maxima(Source source, float* maxima, int rows, u32 blocks) {
  let_next_kernel_start();
  float amax = 0;
#pragma unroll 1
  for (u32 block = blockIdx.x; block < blocks; block += gridDim.x) {
    const auto runs = Patch(rows, block).fetch(source);
#pragma unroll
    for (int i = 0; i < Patch::kRows; ++i) amax = fmaxf(amax, runs[i].amax());
  }
  __shared__ float partials[Patch::kThreads / kWarpSize];
  amax = reduce_block<Patch::kThreads>(amax, Max{}, partials);
  if (threadIdx.x == 0) maxima[blockIdx.x] = amax;
}

template <class Source, class Out, class Patch, bool kRoundScale>
__global__ void __launch_bounds__(Patch::kThreads)
    per_tensor_cast(Source source, const float* maxima, int maxima_count, Out out, float* out_sf, int rows) {
  if (rows == 0) {
    *out_sf = 0;
    return;
  }
  const Patch patch(rows, gridDim.x - 1 - blockIdx.x);
  const auto runs = patch.fetch(source);
  wait_for_earlier_kernels();
  // There are no more maxima than threads.
  const float amax = threadIdx.x < maxima_count ? __ldcg(maxima + threadIdx.x) : 0;
  __shared__ float partials[Patch::kThreads / kWarpSize];
  const BlockScale scale =
      block_scale<FormatE4m3, kRoundScale>(reduce_block<Patch::kThreads>(amax, Max{}, partials));
  if (global_thread_index() == 0) *out_sf = scale.scale;
  patch.write(out, runs, scale.multiplier);
}
