// Quantises with scales that the caller gives, one for each block of rows and columns.
//
// Threads are independent, and a run lies within one block. Memory bounds the speed.
#include "quant/sources.cuh"

using namespace cukiln;

template <class Source, class Out, class Patch, int kBlockRows, int kBlockColumns, ScaleStorage kStorage>
__global__ void __launch_bounds__(Patch::kThreads)
    cast_with_scales(Source source, Out out, Scales<kStorage> scales, int rows) {
  const Patch patch(rows);
  const auto runs = patch.fetch(source);
  float given[Patch::kRows];
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    given[i] = scales.load(u32(patch.spot(i).row) / kBlockRows, u32(patch.spot(i).column) / kBlockColumns);
  }
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    if (patch.is_inside(i)) out.write(patch.row + i, patch.column, runs[i].times(__frcp_rn(given[i])));
  }
}
