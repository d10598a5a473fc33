// Dequantises: each element times the scale of its block.
//
// A thread takes the same columns of several rows, so that its narrow loads are in flight together and each
// store is 16 bytes. The writes bound the speed.
#include "quant/sources.cuh"

using namespace cukiln;

template <class Source, class Out, class Patch>
__global__ void __launch_bounds__(Patch::kThreads) cast_back(Source source, Out out, int rows) {
  const Patch patch(rows);
  const auto runs = patch.fetch(source);
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    if (patch.is_inside(i)) out.write(patch.row + i, patch.column, runs[i].values());
  }
}
