// Quantises each column with one scale for every kBlockRows rows, and may write the result transposed.
// The source may be plain, dequantised, gathered or a SwiGLU.
//
// A thread block holds a tile of up to 128 rows in registers, in its stored form. Column maxima meet in
// shared memory, where one thread divides for each; a transposed result passes through the same memory.
// Memory bounds the speed.
#include "common/transposing_tile.cuh"
#include "quant/swiglu.cuh"

using namespace cukiln;

/// The same bits, but new to the compiler, which then decodes them again instead of holding f32 values.
template <class Run>
CUKILN_DEVICE Run forget(const Run& run) {
  auto words = bit_cast<Vector<u32, sizeof(Run) / 4>>(run);
#pragma unroll
  for (u32& word : words.items) asm volatile("" : "+r"(word));
  return bit_cast<Run>(words);
}

template <class Source, class Out, class Patch, int kBlockRows, bool kRoundScale, bool kTransposed,
          ScaleStorage kStorage>
__global__ void __launch_bounds__(Patch::kThreads)
    per_channel_cast(Source source, Out out, Scales<kStorage> scales, float amax_floor, int rows) {
  constexpr int kRun = Patch::kRun;
  constexpr int kRows = Patch::kRows;
  constexpr int kTileColumns = Patch::kTileColumns;
  constexpr int kBlocks = Patch::kTileRows / kBlockRows;
  constexpr int kPartials = kBlockRows / kRows;
  const Patch patch(rows);
  const auto fetched = patch.fetch(source);
  decltype(evaluate(fetched[0])) runs[kRows] = {};
  using Maxima = decltype(runs[0].decoded());
  __shared__ union {
    Maxima partials[Patch::kDown][Patch::kAcross];
    TransposingTile<u8, Patch::kTileRows, kTransposed ? kTileColumns : 1, kRun> tile;
  } shared;
  alignas(16) __shared__ float multipliers[kBlocks][kTileColumns];

  Maxima maxima{};
  // Only a costly source gains by leaving out the rows past the last.
  if (kSameType<decltype(evaluate(fetched[0])), decltype(source.fetch(patch.spot(0)))> || patch.row < rows) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      runs[i] = evaluate(fetched[i]);
      maxima = i == 0 ? runs[i].decoded() : larger_magnitudes(maxima, runs[i].decoded());
    }
  }
  store(shared.partials[patch.down][patch.across].items, maxima);
  __syncthreads();

  for (u32 index = threadIdx.x; index < kBlocks * kTileColumns; index += Patch::kThreads) {
    const int block = index / kTileColumns;
    const int column = index % kTileColumns;
    float largest = 0;
#pragma unroll 8
    for (int i = 0; i < kPartials; ++i) {
      largest = fmaxf(largest, fabsf(shared.partials[block * kPartials + i][column / kRun][column % kRun]));
    }
    const BlockScale scale = block_scale<FormatE4m3, kRoundScale>(largest, amax_floor);
    multipliers[block][column] = scale.multiplier;
    if (patch.tile_row + block * kBlockRows < rows && patch.tile_column + column < Patch::kColumns) {
      scales.store(patch.tile_row / kBlockRows + block, patch.tile_column + column,
                   ceil_div(rows, kBlockRows), scale.scale);
    }
  }
  __syncthreads();

  const auto factors = load<kRun>(&multipliers[patch.down / kPartials][patch.across * kRun]);
  Vector<float, kRun> scaled[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    scaled[i] = multiply(forget(runs[i]).values(), factors);
    if (!kTransposed && patch.is_inside(i)) out.write(patch.row + i, patch.column, scaled[i]);
  }
  if constexpr (kTransposed) {
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      Vector<float, kRows> column;
#pragma unroll
      for (int i = 0; i < kRows; ++i) column[i] = scaled[i][j];
      shared.tile.put(patch.down * kRows, patch.across * kRun + j, FormatE4m3::encode(column));
    }
    __syncthreads();
    shared.tile.template write_to<Patch::kThreads>(out.at(patch.tile_column, patch.tile_row),
                                                   out.stride_bytes, rows - patch.tile_row,
                                                   Patch::kColumns - patch.tile_column);
  }
  if constexpr (requires { source.check(0); }) {
    if (patch.tile_column != 0) return;
#pragma unroll 1
    for (int row = patch.tile_row + threadIdx.x; row < min(patch.tile_row + Patch::kTileRows, rows);
         row += Patch::kThreads)
      source.check(row);
  }
}
