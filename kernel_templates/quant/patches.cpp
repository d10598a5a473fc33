#include "quant/patches.hpp"

#include <algorithm>
#include <numeric>

namespace cukiln::quant {

std::string format_type(DType dtype) {
  if (!is_quantised(dtype)) return device_type("FormatOf", dtype);
  return dtype == DType::e4m3 ? "FormatE4m3" : is_fp4(dtype) ? "FormatE2m1" : "FormatE5m6";
}

Patch Patch::of_row(i64 columns, i64 run, i64 passes) {
  constexpr i64 kMostThreads = 512;
  passes = std::max(passes, ceil_div(columns, run * kMostThreads));
  return {.run = run, .rows = 1, .across = round_up(ceil_div(columns, run * passes), 32)};
}

std::string Patch::type(i64 columns) const {
  return device_type("Patch", columns, run, rows, across, down, threads, bands);
}

LaunchConfig Patch::launch(i64 matrix_rows, i64 columns) const {
  const i64 tiles = ceil_div(matrix_rows, rows * down) * ceil_div(columns, run * across) / bands;
  if (tiles >> 31 != 0) {
    fail(ErrorCode::limit_exceeded, "a cast of ", matrix_rows, " x ", columns,
         " values is too large for one launch; split its rows");
  }
  return {.grid = {ceil_div(tiles, threads / (across * down)), bands}, .block = threads};
}

std::string input_type(DType dtype, i64 columns, bool is_aligned, bool evicts_first) {
  const int least = dtype == DType::u8 ? 4 : size_of(dtype);
  return device_type("Matrix", format_type(dtype), columns, is_aligned ? 16 : least, evicts_first);
}

std::string output_type(DType dtype, i64 columns) {
  return device_type("Matrix", format_type(dtype), columns,
                     std::gcd(columns * bits_per_value(dtype) / 8, 16));
}

}  // namespace cukiln::quant
