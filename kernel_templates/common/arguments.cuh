// Kernel arguments that several families have. The host and the device both include this.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln {

/// f32; exponent bytes, as four columns to a word, each an element, or four rows to a word; or e4m3.
enum class ScaleStorage { f32, packed, bytes, packed_rows, e4m3 };

/// Strides count the storage's elements.
struct ScalesData {
  u32* words;
  i64 row_stride;
  i64 column_stride;
};

constexpr int kColumnSumThreads = 1024;

/// Columns of bf16 that are read and written together.
constexpr int kStreamRun = 8;

/// A (tokens, streams, hidden) or (tokens, hidden) input whose rows lie on 16 bytes.
struct StreamsData {
  const bf16* data;
  i64 token_stride;
  i64 stream_stride;
};

}  // namespace cukiln
