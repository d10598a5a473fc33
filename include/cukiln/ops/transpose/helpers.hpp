// Part of <cukiln/ops/transpose.hpp>.
#pragma once

#include <cukiln/detail/text.hpp>
#include <cukiln/ops/transpose.hpp>

namespace cukiln::transpose {

/// `x` (rows, columns) into `out` (columns, rows).
inline void transpose(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out) {
  const auto stacked = [](const char* name, const TensorView& matrix) {
    detail::require(matrix.rank == 2, "transpose: ", name, " has rank ", matrix.rank, "; expected 2");
    TensorView stack(matrix.data, matrix.dtype, {1, matrix.shape[0], matrix.shape[1]},
                     {0, matrix.strides[0], matrix.strides[1]});
    stack.device = matrix.device;
    return stack;
  };
  const TensorView stack = stacked("x", x);
  batched_transpose(runtime, stream, stack, stacked("out", out));
}

}  // namespace cukiln::transpose
