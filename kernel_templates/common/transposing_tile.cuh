// A tile in shared memory that is filled by columns and leaves as rows of the transposed matrix.
#pragma once

#include <cukiln/device/vector.cuh>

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
  template <int kThreads>
  CUKILN_DEVICE void write_to(T* out, i64 stride, int rows, int columns) {
    rows = min(rows, kRows);
    columns = min(columns, kColumns);
    if (reinterpret_cast<u64>(out) % 16 == 0 && (stride | rows) % kChunkRows == 0) {
#pragma unroll
      for (int pass = 0; pass < ceil_div(kChunks * kColumns, kThreads); ++pass) {
        const u32 chunk = pass * kThreads + threadIdx.x;
        const int column = chunk / kChunks;
        const int row = chunk % kChunks * kChunkRows;
        if (row < rows && column < columns)
          store(out + column * stride + row, load<kChunkRows>(at(row, column)));
      }
    } else {
      // A column gets a power of two of the threads, so that few rows take few passes.
      static_assert(kThreads >= kRows, "a pass must cover a column");
      const int shift = 32 - __clz(rows - 1);
      const int row = threadIdx.x & ((1 << shift) - 1);
      if (row >= rows) return;
#pragma unroll 4
      for (int column = threadIdx.x >> shift; column < columns; column += kThreads >> shift) {
        out[column * stride + row] = *at(row, column);
      }
    }
  }
};

}  // namespace cukiln
