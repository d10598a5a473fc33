// Spreads the block scales of several weights over their rows, and over their columns, as packed exponents.
//
// A thread packs one word, which all the rows of a block get, and its warp writes them together. The writes
// bound the speed.
#include <cukiln/device/faults.cuh>
#include <cukiln/device/vector.cuh>

#include "quant/transpose_weight_sf/arguments.cuh"

using namespace cukiln;

template <int kBlock>
__global__ void __launch_bounds__(kWeightThreads, 12)
    batched_transpose_weight_sf(const __grid_constant__ WeightTable table, FaultSink faults) {
  constexpr u32 kQuadsInBlock = kBlock / 4;
  int found = 0;
  for (int step = 64; step > 0; step /= 2) {
    if (found + step < table.count && table.weights[found + step].first_block <= blockIdx.x) found += step;
  }
  const WeightScales& weight = table.weights[found];
  u32 index = (blockIdx.x - weight.first_block) * kWeightThreads + threadIdx.x;
  const u32 words_by_row = weight.groups * ceil_div(weight.columns, 4) * weight.rows;
  // Each warp works on one of the two results.
  const bool by_row = index < round_up(words_by_row, kWarpSize);
  if (!by_row) index -= round_up(words_by_row, kWarpSize);

  const u32 spread = by_row ? weight.rows : weight.columns, packed = by_row ? weight.columns : weight.rows;
  const u32 words = weight.groups * ceil_div(packed, 4) * spread;
  const u32 line = index % spread, column = index / spread;
  const u32 group = column / ceil_div(packed, 4), first = column % ceil_div(packed, 4) * 4;
  const u32* scales = weight.given + group * weight.rows * weight.columns;
  u32 word = 0, all_bits = 0;
#pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 bits =
        index >= words || first + i >= packed
            ? 0
            : scales[by_row ? line * weight.columns + first + i : (first + i) * weight.columns + line];
    word |= (bits >> 23 & 0xFF) << 8 * i;
    all_bits |= bits;
  }
  const u32 first_of_warp = index - lane_index();
  u32* const out = (by_row ? weight.by_row : weight.by_column) + i64{first_of_warp} * kBlock;
#pragma unroll
  for (u32 step = 0; step < kQuadsInBlock; ++step) {
    const u32 quad = step * kWarpSize + lane_index(), owner = quad / kQuadsInBlock;
    const u32 taken = __shfl_sync(kFullWarp, word, owner);
    if (first_of_warp + owner < words) store(out + quad * 4, Vector<u32, 4>{taken, taken, taken, taken});
  }
  if ((all_bits & 0x807FFFFF) != 0) report(faults, FaultCause::rounded);
}
