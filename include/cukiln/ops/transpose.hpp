// Transposes that copy bits unchanged. The input is any view with a unit last stride; `out` is packed.
#pragma once

#include <cukiln/ops.hpp>

namespace cukiln::transpose {

/// `x` (rows, columns) into `out` (columns, rows).
CUKILN_API void transpose(Runtime& runtime, Stream stream, const TensorView& x, const TensorView& out);

/// `x` (batch, rows, columns) into `out` (batch, columns, rows).
CUKILN_API void batched_transpose(Runtime& runtime, Stream stream, const TensorView& x,
                                  const TensorView& out);

}  // namespace cukiln::transpose
