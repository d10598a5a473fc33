// How the kernels of this family share a matrix among threads.
#pragma once

#include <cukiln/device/vector.cuh>

namespace cukiln {

/// Where a run of `kRun` columns is read. It is one of `kRows` that start at `first_row`.
template <int kRun, int kRows = 1>
struct Spot {
  int row;
  int column;
  int first_row = row;
};

/// A thread's `kRows` rows of `kRun` columns. `kDown` x `kAcross` threads make a tile, tiles follow each
/// other along the rows, and a block takes as many as it has threads for. With `kBands` above 1 the grid
/// finishes one band of columns, `blockIdx.y`, before it starts the next.
template <int kColumns_, int kRun_, int kRows_, int kAcross_, int kDown_, int kThreads_, int kBands>
struct Patch {
  static constexpr int kColumns = kColumns_;
  static constexpr int kRun = kRun_;
  static constexpr int kRows = kRows_;
  static constexpr int kAcross = kAcross_;
  static constexpr int kDown = kDown_;
  static constexpr int kThreads = kThreads_;
  static constexpr int kTileRows = kDown * kRows;
  static constexpr int kTileColumns = kAcross * kRun;

  int matrix_rows;
  u32 across, down;
  int tile_row, tile_column;
  int row, column;

  CUKILN_DEVICE explicit Patch(int rows, u32 block = blockIdx.x) : matrix_rows(rows) {
    constexpr u32 kTileThreads = kAcross * kDown;
    constexpr u32 kTiles = kThreads / kTileThreads;
    constexpr u32 kTilesAcross = ceil_div(kColumns, kTileColumns) / kBands;
    static_assert(kThreads % kTileThreads == 0, "a block takes whole tiles");
    static_assert(ceil_div(kColumns, kTileColumns) % kBands == 0, "a band takes whole tiles");
    const u32 tile = kTiles == 1 ? block : block * kTiles + threadIdx.x / kTileThreads;
    across = threadIdx.x % kAcross;
    down = threadIdx.x / kAcross % kDown;
    tile_row = tile / kTilesAcross * kTileRows;
    tile_column = (tile % kTilesAcross + (kBands == 1 ? 0 : blockIdx.y * kTilesAcross)) * kTileColumns;
    row = tile_row + down * kRows;
    column = tile_column + across * kRun;
  }

  CUKILN_DEVICE bool is_inside(int index) const {
    return row + index < matrix_rows && (kColumns % kTileColumns == 0 || column < kColumns);
  }

  /// Beyond an edge this is the nearest run inside. A repeated value changes no maximum, so loads need no
  /// test and are all in flight at once.
  CUKILN_DEVICE Spot<kRun, kRows> spot(int index) const {
    constexpr int kLastRun = (kColumns - 1) / kRun * kRun;
    return {min(row + index, matrix_rows - 1), kColumns % kTileColumns == 0 ? column : min(column, kLastRun),
            min(row, matrix_rows - 1)};
  }

  template <class Source>
  CUKILN_DEVICE auto fetch(const Source& source) const {
    Vector<decltype(source.fetch(spot(0))), kRows> runs;
#pragma unroll
    for (int i = 0; i < kRows; ++i) runs[i] = source.fetch(spot(i));
    return runs;
  }

  template <bool kByPowerOfTwo = false, class Out, class Runs>
  CUKILN_DEVICE void write(const Out& out, const Runs& runs, float multiplier) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (is_inside(i)) out.template write_scaled<kByPowerOfTwo>(row + i, column, runs[i], multiplier);
    }
  }
};

}  // namespace cukiln
