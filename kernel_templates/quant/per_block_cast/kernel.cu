// Quantises with one scale for each block of kBlockRows x kBlockColumns.
//
// A thread block holds a tile of whole blocks in registers. Maxima are combined along a row by shuffles and
// down the rows through shared memory, with one barrier. Memory bounds the speed.
#include <cukiln/device/reduce.cuh>
#include "quant/sources.cuh"

using namespace cukiln;

template <class Source, class Out, class Patch, int kBlockRows, int kBlockColumns, bool kRoundScale,
          ScaleStorage kStorage, bool kWritesData>
__global__ void __launch_bounds__(Patch::kThreads)
    per_block_cast(Source source, Out out, Scales<kStorage> scales, float amax_floor, int rows) {
  constexpr int kAcross = kBlockColumns / Patch::kRun;
  constexpr int kDown = kBlockRows / Patch::kRows;
  constexpr bool kKeepsNan = kScaleCarriesNan<typename Out::Format>;
  const LargerMagnitude<kKeepsNan> larger_of{};
  __shared__ float partials[Patch::kAcross / kAcross][Patch::kDown];

  const Patch patch(rows);
  const auto runs = patch.fetch(source);
  float amax = 0;
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) amax = larger_of(amax, runs[i].template amax<kKeepsNan>());
  amax = reduce_lanes<kAcross>(amax, larger_of);
  float* column_partials = partials[patch.across / kAcross];
  if (patch.across % kAcross == 0) column_partials[patch.down] = amax;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < ceil_div(kDown, kAcross); ++i) {
    amax = larger_of(
        amax, column_partials[patch.down / kDown * kDown + (i * kAcross + patch.across % kAcross) % kDown]);
  }
  const BlockScale block = block_scale<typename Out::Format, kRoundScale, kStorage>(
      reduce_lanes<kAcross>(amax, larger_of), amax_floor);

  if (patch.is_inside(0) && patch.across % kAcross == 0 && patch.down % kDown == 0) {
    scales.store(patch.row / kBlockRows, patch.column / kBlockColumns, ceil_div(Out::kColumns, kBlockColumns),
                 block.scale);
  }
  if constexpr (kWritesData) patch.template write<kRoundScale>(out, runs, block.multiplier);
}
