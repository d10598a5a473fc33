// Swaps the last two axes of a stack of matrices, copying bits.
//
// A block takes a tile. Each thread loads 16 bytes from kRows neighbouring rows and transposes them in
// registers; shared memory then regroups them so that reads and writes both cover whole lines.
// Memory bounds the speed.
#include <cukiln/device/streaming.cuh>
#include "common/transposing_tile.cuh"

using namespace cukiln;

/// `kAligned` promises that every row of `x` starts and ends on 16 bytes. With `kGoesDown`, neighbouring
/// blocks write neighbouring lines; otherwise they read them.
template <class T, int kRows, int kAcross, int kDown, bool kGoesDown, bool kAligned>
__global__ void __launch_bounds__(kAcross* kDown)
    batched_transpose(const T* x, i64 batch_stride, i64 row_stride, T* out, int rows, int columns) {
  constexpr int kRun = 16 / sizeof(T);
  constexpr u32 kTileRows = kDown * kRows;
  constexpr u32 kTileColumns = kAcross * kRun;
  __shared__ TransposingTile<T, kTileRows, kTileColumns, kRun> tile;

  const u32 tiles_down = ceil_div(rows, kTileRows);
  const u32 tiles_across = ceil_div(columns, kTileColumns);
  const u32 inner = kGoesDown ? tiles_down : tiles_across;
  const u32 outer = kGoesDown ? tiles_across : tiles_down;
  const i64 matrix = blockIdx.x / inner / outer;
  const int tile_row = (kGoesDown ? blockIdx.x % inner : blockIdx.x / inner % outer) * kTileRows;
  const int tile_column = (kGoesDown ? blockIdx.x / inner % outer : blockIdx.x % inner) * kTileColumns;
  const int row = threadIdx.x / kAcross * kRows;
  const int column = threadIdx.x % kAcross * kRun;

  if (tile_column + column < columns && tile_row + row < rows) {
    const T* source = x + matrix * batch_stride + tile_column + column;
    Vector<T, kRun> runs[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const T* run = source + min(tile_row + row + i, rows - 1) * row_stride;
      runs[i] = kAligned ? load_read_only<kRun>(run)
                         : load_first<kRun, sizeof(T)>(run, columns - tile_column - column);
    }
#pragma unroll
    for (int j = 0; j < kRun; ++j) {
      Vector<T, kRows> piece;
#pragma unroll
      for (int i = 0; i < kRows; ++i) piece[i] = runs[i][j];
      tile.put(row, column + j, piece);
    }
  }
  __syncthreads();
  tile.template write_to<kAcross * kDown>(out + (matrix * columns + tile_column) * rows + tile_row, rows,
                                          rows - tile_row, columns - tile_column);
}
