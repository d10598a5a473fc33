// Re-expresses e2m1 data as e4m3 under coarser power-of-two scales, which follow from the input scales alone.
//
// A thread block takes a tile. While its data are in flight, it finds the largest input exponent of each
// output block that the tile touches. A run has one scale, so its bytes come from a table of eight. Memory
// bounds the speed.
#include "quant/sources.cuh"

using namespace cukiln;

/// 6 * 2^6 is the largest such product that e4m3 holds.
constexpr int kHeadroom = 6;

/// Half of 2^-8 is the least that e4m3 holds.
constexpr int kLeastExactShift = -8;

/// A NaN scale makes its own elements NaN, and does not count towards their block's.
CUKILN_DEVICE int exponent_of(float scale) {
  return isfinite(scale) ? __float_as_uint(scale) >> 23 & 0xFF : 0;
}

/// Whether any element changes under a scale that is no positive power of two, or is too far below its
/// block's.
template <int kBytes>
CUKILN_DEVICE bool is_rounded(const Vector<u8, kBytes>& codes, float scale, int block_exponent) {
  const int shift = exponent_of(scale) - block_exponent;
  const bool all_change = (__float_as_uint(scale) & 0x807FFFFF) != 0 || block_exponent == 0;
  // One bit for each magnitude that is lost: 0.5 and 1.5 go first, then 1 and 3, then 2 and 6, then 4.
  const int excess = kLeastExactShift - shift;
  const u32 lost = all_change || excess > 3 ? 0xFE
                   : excess == 3            ? 0xBE
                   : excess == 2            ? 0x2E
                   : excess == 1            ? 0x0A
                                            : 0;
  u32 present = 0;
#pragma unroll
  for (int i = 0; i < kBytes; ++i) present |= 1 << (codes[i] & 7) | 1 << (codes[i] >> 4 & 7);
  return scale != 0 && (present & lost) != 0;
}

template <class Source, class Out, class Patch, int kInRows, int kInColumns, int kOutRows, int kOutColumns,
          ScaleStorage kStorage>
__global__ void __launch_bounds__(Patch::kThreads)
    per_block_cast_lossless(Source source, Out out, Scales<kStorage> scales, int rows, FaultSink faults) {
  // The tile, grown to whole output blocks. Every side is a power of two.
  constexpr u32 kRegionRows = larger(Patch::kTileRows, kOutRows);
  constexpr u32 kRegionColumns = larger(Patch::kTileColumns, kOutColumns);
  constexpr u32 kOutAcross = kRegionColumns / kOutColumns;
  constexpr u32 kOutBlocks = kRegionRows / kOutRows * kOutAcross;
  __shared__ int largest[kOutBlocks];
  const auto largest_at = [&](u32 row, u32 column) -> int& {
    return largest[row % kRegionRows / kOutRows * kOutAcross + column % kRegionColumns / kOutColumns];
  };

  const Patch patch(rows);
  const auto runs = patch.fetch(source);
  for (u32 block = threadIdx.x; block < kOutBlocks; block += Patch::kThreads) largest[block] = kHeadroom;
  __syncthreads();
  if constexpr (kRegionRows == Patch::kTileRows && kRegionColumns == Patch::kTileColumns) {
    // The threads already hold every scale that counts.
    constexpr int kRowsTogether = smaller(Patch::kRows, kOutRows);
#pragma unroll
    for (int first = 0; first < Patch::kRows; first += kRowsTogether) {
      int exponent = 0;
#pragma unroll
      for (int i = 0; i < kRowsTogether; ++i)
        exponent = max(exponent, exponent_of(runs[first + i].scales[0]));
      atomicMax(&largest_at(patch.row + first, patch.column), exponent);
    }
  } else {
    constexpr u32 kInAcross = kRegionColumns / kInColumns;
    for (u32 block = threadIdx.x; block < kRegionRows / kInRows * kInAcross; block += Patch::kThreads) {
      const u32 row = patch.tile_row / kRegionRows * kRegionRows + block / kInAcross * kInRows;
      const u32 column = patch.tile_column / kRegionColumns * kRegionColumns + block % kInAcross * kInColumns;
      if (row >= rows || column >= Out::kColumns) continue;
      atomicMax(&largest_at(row, column),
                exponent_of(source.scales.load(row / kInRows, column / kInColumns)));
    }
  }
  __syncthreads();

  u32 scale_bits = 0;
  int least_room = 0;
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    if (!patch.is_inside(i)) break;
    const u32 row = patch.row + i;
    const int exponent = largest_at(row, patch.column) - kHeadroom;
    const float scale = runs[i].scales[0];
    const int shift = (__float_as_uint(scale) >> 23 & 0xFF) - exponent;
    // Adding zero times the scale carries a NaN, and makes one of an infinity.
    const float factor = __fmaf_rn(scale, 0, __int_as_float(max(shift + 127, 0) << 23));
    scale_bits |= __float_as_uint(scale);
    least_room = min(least_room, min(shift - kLeastExactShift, exponent - 1));
    const auto table = quantise<FormatE4m3>(Vector<float, 8>{0, 0.5f, 1, 1.5f, 2, 3, 4, 6}, factor);
    out.write_stored(row, patch.column,
                     FormatE2m1::look_up(runs[i].elements.stored(), bit_cast<uint2>(table)));
    if (row % kOutRows == 0 && u32(patch.column) % kOutColumns == 0) {
      scales.store(row / kOutRows, u32(patch.column) / kOutColumns, ceil_div(Out::kColumns, kOutColumns),
                   __int_as_float(exponent << 23));
    }
  }
  if (least_room >= 0 && (scale_bits & 0x807FFFFF) == 0) return;
    // Read again, since holding the runs for this rare case would cost a quarter of the occupancy.
#pragma unroll 1
  for (int i = 0; i < Patch::kRows && patch.is_inside(i); ++i) {
    const auto run = source.fetch(Spot<Patch::kRun, 1>{patch.row + i, patch.column});
    if (isfinite(run.scales[0]) &&
        is_rounded(run.elements.stored(), run.scales[0], largest_at(patch.row + i, patch.column) - kHeadroom))
      report(faults, FaultCause::rounded);
  }
}
