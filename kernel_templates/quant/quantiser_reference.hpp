// The block quantiser on the CPU, written from its definition and sharing nothing with the kernels.
#pragma once

#include <cukiln/host_tensor.hpp>
#include <cukiln/ops/quant.hpp>
#include <functional>

namespace cukiln::quant {

struct QuantiserReference {
  Format format;
  std::int64_t block_rows;
  std::int64_t block_columns;
  bool round_scale;

  /// Quantises `value(row, column)` into `out`, and writes `scales` (packed if they are i32).
  void operator()(std::int64_t rows, std::int64_t columns,
                  const std::function<float(std::int64_t, std::int64_t)>& value, const TensorView& out,
                  const TensorView& scales) const;
};

}  // namespace cukiln::quant
