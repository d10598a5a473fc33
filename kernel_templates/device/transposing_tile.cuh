// A tile in shared memory that is filled by columns and leaves as rows of the transposed matrix.
#pragma once

#include "device/vector.cuh"

namespace cukiln {

/// Neighbouring lanes fill columns `kRun` apart, so the 16-byte chunks of a column are swizzled by that.
template <class T, int kRows, int kColumns, int kRun>
struct TransposingTile {
  static constexpr int kChunkRows = 16 / sizeof(T);
  static constexpr int kChunks = kRows / kChunkRows;

  Vector<T, kChunkRows> chunks[kColumns][kChunks];

  CUKILN_DEVICE T* at(u32 row, u32 column) {
    return &chunks[column][row / kChunkRows ^ column / kRun % smaller(kChunks, 8)][row % kChunkRows];
  }

  /// A piece of one column, of at most 16 bytes.
  template <int kCount>
  CUKILN_DEVICE void put(int first_row, int column, const Vector<T, kCount>& values) {
    static_assert(kChunkRows % kCount == 0, "a piece may not cross a chunk");
    store(at(first_row, column), values);
  }

  /// After a barrier, the block writes the first `rows` of the first `columns` to out[column][row].
  /// `kAligned` promises that `out`, `stride` and `rows` are whole chunks.
  template <int kThreads, bool kAligned>
  CUKILN_DEVICE void write_to(T* out, i64 stride, int rows, int columns) {
    constexpr int kStep = kAligned ? kChunkRows : 1;
    constexpr int kSteps = kRows / kStep;
    constexpr int kPasses = ceil_div(kSteps * kColumns, kThreads);
    if (kSteps * kColumns % kThreads != 0) columns = min(columns, kColumns);
#pragma unroll(kAligned ? kPasses : 4)
    for (int pass = 0; pass < kPasses; ++pass) {
      const u32 piece = pass * kThreads + threadIdx.x;
      const int column = piece / kSteps;
      const int row = piece % kSteps * kStep;
      if (row < rows && column < columns) store(out + column * stride + row, load<kStep>(at(row, column)));
    }
  }
};

}  // namespace cukiln
