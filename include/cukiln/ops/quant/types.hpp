// A quantised input is its data `x` and its scales `x_sf`. The data's dtype names the format: e4m3, e2m1 or
// i8 for e2m1, and u8 for e5m6.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace cukiln::quant {

enum class Format { e4m3, e2m1, e5m6 };
inline constexpr Format e4m3 = Format::e4m3;
inline constexpr Format e2m1 = Format::e2m1;
inline constexpr Format e5m6 = Format::e5m6;

/// The rows and columns that share a scale.
using BlockSize = std::array<std::int32_t, 2>;

inline constexpr std::size_t kPerTensorCastWorkspaceBytes = 2048;

}  // namespace cukiln::quant
