// The formats and the block quantiser on the CPU, written from their definitions and sharing nothing with
// the kernels. A tensor's dtype names its format, and i32 scales are packed.
#pragma once

#include <cukiln/host_tensor.hpp>
#include <cukiln/ops/quant/types.hpp>
#include <functional>
#include <optional>

namespace cukiln::quant::reference {

using Matrix = std::function<float(std::int64_t row, std::int64_t column)>;

float element(const TensorView& data, std::int64_t row, std::int64_t column);
void set_element(const TensorView& data, std::int64_t row, std::int64_t column, float value);

/// The scale of the block that holds this element; 1 without scales.
float scale(const TensorView& scales, BlockSize block, std::int64_t row, std::int64_t column);
/// Blocks must be set from left to right.
void set_scale(const TensorView& scales, BlockSize block, std::int64_t row, std::int64_t column, float value);

Matrix dequantised(const TensorView& data, const TensorView& scales = {}, BlockSize block = {});

/// The same scales with their axes swapped, which makes four rows to a word into four columns.
TensorView swapped(TensorView scales);

/// The `group`-th four values of a tensor, each moved to a neighbouring bf16, e4m3 or e2m1 value.
std::array<float, 4> rounded_at_random(std::array<float, 4> values, DType format, std::uint64_t group,
                                       std::uint32_t seed);

/// The rows and columns of one block, or of a whole matrix.
struct Area {
  std::int64_t top, bottom, left, right;

  void for_each(const std::function<void(std::int64_t row, std::int64_t column)>& visit) const;
  void for_each_block(BlockSize block, const std::function<void(const Area&)>& visit) const;
};

inline Area whole(std::int64_t rows, std::int64_t columns) { return {0, rows, 0, columns}; }

struct Quantiser {
  Format format;
  BlockSize block;
  bool round_scale;
  std::optional<float> amax_floor = {};
  /// When requantising, the scale of each element, which meets the multiplier first.
  Matrix input_scale = {};
  /// For stochastic rounding. `area` is then the whole matrix.
  std::optional<std::uint32_t> seed = {};
  /// Whether packed scales have four rows to a word.
  bool packs_rows = false;

  /// `out` may be absent.
  void operator()(const Area& area, const Matrix& value, const TensorView& out,
                  const TensorView& scales) const;
};

void quantise_with_scales(const Area& area, const Matrix& value, const TensorView& scales, BlockSize block,
                          const TensorView& out);

}  // namespace cukiln::quant::reference
