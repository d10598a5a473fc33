// Quantises with one scale for the whole matrix, in two passes.
//
// In the first, a fixed number of blocks stride over the matrix and each leaves its maximum. In the second,
// every block combines those and casts its patches, last first, so that it starts with what L2 still holds.
// Reading the input twice bounds the speed. For a small matrix, one cluster makes both passes in one launch.
#include "device/cluster.cuh"
#include "device/reduce.cuh"
#include "quant/sources.cuh"

using namespace cukiln;

/// Of the patches that fall to this block when the grid strides over those of `blocks` blocks.
template <class Patch, class Source>
CUKILN_DEVICE float own_maximum(const Source& source, int rows, u32 blocks) {
  float amax = 0;
#pragma unroll 2
  for (u32 block = blockIdx.x; block < blocks; block += gridDim.x) {
    const auto runs = Patch(rows, block).fetch(source);
#pragma unroll
    for (int i = 0; i < Patch::kRows; ++i) amax = fmaxf(amax, runs[i].amax());
  }
  __shared__ float partials[Patch::kThreads / kWarpSize];
  return reduce_block<Patch::kThreads>(amax, Max{}, partials);
}

template <class Source, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    find_maxima(Source source, float* maxima, int rows, u32 blocks) {
  let_next_kernel_start();
  const float amax = own_maximum<Patch>(source, rows, blocks);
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
  float amax = 0;
  for (int i = threadIdx.x; i < maxima_count; i += Patch::kThreads) amax = fmaxf(amax, __ldcg(maxima + i));
  __shared__ float partials[Patch::kThreads / kWarpSize];
  const BlockScale scale =
      block_scale<FormatE4m3, kRoundScale>(reduce_block<Patch::kThreads>(amax, Max{}, partials));
  if (global_thread_index() == 0) *out_sf = scale.scale;
  patch.write(out, runs, scale.multiplier);
}

template <class Source, class Out, class Patch, bool kRoundScale, int kClusterBlocks>
__global__ void __launch_bounds__(Patch::kThreads)
    per_tensor_cast_in_cluster(Source source, Out out, float* out_sf, int rows, u32 blocks) {
  __shared__ Vector<float, kClusterBlocks> maxima;
  if (threadIdx.x < kClusterBlocks) maxima[threadIdx.x] = 0;
  cluster_arrive();
  const float amax = own_maximum<Patch>(source, rows, blocks);
  cluster_wait();
  if (threadIdx.x < kClusterBlocks) {
    add_in_cluster_block(threadIdx.x, reinterpret_cast<int*>(&maxima[blockIdx.x]), __float_as_int(amax));
  }
  cluster_arrive();
  cluster_wait();
  const BlockScale scale = block_scale<FormatE4m3, kRoundScale>(max_magnitude(maxima));
  if (global_thread_index() == 0) *out_sf = scale.scale;
  for (u32 block = blockIdx.x; block < blocks; block += gridDim.x) {
    const Patch patch(rows, block);
    patch.write(out, patch.fetch(source), scale.multiplier);
  }
}
