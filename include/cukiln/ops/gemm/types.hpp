#pragma once

#include <cstddef>

namespace cukiln::gemm {

/// Enough workspace for any product.
inline constexpr std::size_t kWorkspaceBytes = 256;

/// The order of the scales' last two axes.
enum class ScaleMajor {
  k,   ///< (rows, k / 128), as the casts return them
  mn,  ///< (k / 128, rows)
};

}  // namespace cukiln::gemm
