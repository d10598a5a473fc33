// Spreads the block scales of several weights over their rows, and over their columns, as packed exponents.
//
// A thread writes one word to four neighbouring rows, which lie in one block. The writes bound the speed.
#include <cukiln/device/faults.cuh>
#include <cukiln/device/vector.cuh>

#include "quant/transpose_weight_sf/arguments.cuh"

using namespace cukiln;

template <int kBlock>
__global__ void __launch_bounds__(kWeightThreads)
    batched_transpose_weight_sf(const __grid_constant__ WeightTable table, FaultSink faults) {
  constexpr u32 kQuadsInBlock = kBlock / 4;
  int found = 0;
  for (int step = 64; step > 0; step /= 2) {
    if (found + step < table.count && table.weights[found + step].first_block <= blockIdx.x) found += step;
  }
  const WeightScales& weight = table.weights[found];
  u32 quad = (blockIdx.x - weight.first_block) * kWeightThreads + threadIdx.x;
  const u32 quads_by_row = weight.groups * ceil_div(weight.columns, 4) * weight.rows * kQuadsInBlock;
  const bool by_row = quad < quads_by_row;
  if (!by_row) quad -= quads_by_row;

  const u32 spread = by_row ? weight.rows : weight.columns, packed = by_row ? weight.columns : weight.rows;
  const u32 line = quad / kQuadsInBlock % spread, column = quad / kQuadsInBlock / spread;
  const u32 group = column / ceil_div(packed, 4), first = column % ceil_div(packed, 4) * 4;
  if (group >= weight.groups) return;
  const u32* scales = weight.given + group * weight.rows * weight.columns;
  u32 word = 0, all_bits = 0;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 bits =
        first + i >= packed
            ? 0
            : scales[by_row ? line * weight.columns + first + i : (first + i) * weight.columns + line];
    word |= (bits >> 23 & 0xFF) << 8 * i;
    all_bits |= bits;
  }
  store((by_row ? weight.by_row : weight.by_column) + i64{quad} * 4, Vector<u32, 4>{word, word, word, word});
  if ((all_bits & 0x807FFFFF) != 0) report(faults, FaultCause::rounded);
}
