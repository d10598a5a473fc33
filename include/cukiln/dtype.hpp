#pragma once

#include <cukiln/export.hpp>
#include <string_view>

namespace cukiln {

/// Element types. New ones are added at the end.
enum class DType : int {
  f32,
  f16,
  bf16,
  f64,
  e4m3,
  e5m2,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  boolean,
  /// A byte of two FP4 values, the first in its low half. Shapes count bytes.
  e2m1,
  /// A power of two: the exponent byte of an f32, where 255 is NaN.
  ue8m0,
};

constexpr int size_of(DType dtype) {
  constexpr int bytes[] = {4, 2, 2, 8, 1, 1, 1, 1, 2, 2, 4, 4, 8, 8, 1, 1, 1};
  return bytes[static_cast<int>(dtype)];
}

constexpr bool is_floating(DType dtype) { return dtype <= DType::e5m2 || dtype >= DType::e2m1; }

/// The short name that manifests and flags use, such as "bf16".
CUKILN_API const char* name_of(DType dtype);

/// The C++ type in device code, such as "float" or "cukiln::bf16" (see <cukiln/device/types.cuh>).
CUKILN_API const char* device_type_of(DType dtype);

/// Takes the short names and PyTorch's ("bfloat16", "float8_e4m3fn").
CUKILN_API DType parse_dtype(std::string_view name);

}  // namespace cukiln
