#pragma once

namespace cukiln::gemm {

/// The order of the scales' last two axes.
enum class ScaleMajor {
  k,   ///< (rows, k / 128), as the casts return them
  mn,  ///< (k / 128, rows)
};

}  // namespace cukiln::gemm
