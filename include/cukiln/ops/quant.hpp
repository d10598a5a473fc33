// Casts to and from the block-scaled formats.
#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>

namespace cukiln::quant {

enum class Format { e4m3, e2m1 };
inline constexpr Format e4m3 = Format::e4m3;
inline constexpr Format e2m1 = Format::e2m1;

struct PerTokenCastOptions {
  Format fmt = e4m3;
  /// Columns that share a scale: 16, 32, 64, 128 or the whole row.
  std::int64_t num_per_channels = 128;
  bool use_tma_aligned_col_major_sf = false;
  bool round_sf = false;
  bool use_packed_ue8m0 = false;
};

/// Quantises `x` (tokens, hidden) into `out` and its scales `out_sf`.
CUKILN_API void per_token_cast(Runtime& runtime, Stream stream, const TensorView& x,
                               const PerTokenCastOptions& options, const TensorView& out,
                               const TensorView& out_sf);

}  // namespace cukiln::quant
