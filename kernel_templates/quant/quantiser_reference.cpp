#include "quant/quantiser_reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace cukiln::quant {
namespace {

unsigned e2m1_code(float value) {
  const float a = std::fabs(value);
  const unsigned magnitude =
      (a > 0.25F) + (a >= 0.75F) + (a > 1.25F) + (a >= 1.75F) + (a > 2.5F) + (a >= 3.5F) + (a > 5);
  return magnitude | (std::signbit(value) ? 8 : 0);
}

void store_element(Format format, const host::Elements& out, std::int64_t row, std::int64_t column,
                   float value) {
  if (format == Format::e4m3) return out.set(value, row, column);
  auto& byte = out.raw<std::uint8_t>(row, column / 2);
  byte = column % 2 == 0 ? e2m1_code(value) : byte | e2m1_code(value) << 4;
}

void store_scale(const TensorView& scales, std::int64_t row, std::int64_t column, float scale) {
  if (scales.dtype == DType::f32) return host::Elements(scales).set(scale, row, column);
  auto& word = host::Elements(scales).raw<std::uint32_t>(row, column / 4);
  word = (column % 4 == 0 ? 0 : word) | std::bit_cast<std::uint32_t>(scale) >> 23 << (column % 4 * 8);
}

}  // namespace

void QuantiserReference::operator()(std::int64_t rows, std::int64_t columns,
                                    const std::function<float(std::int64_t, std::int64_t)>& value,
                                    const TensorView& out, const TensorView& scales) const {
  const float largest = format == Format::e4m3 ? 448 : 6;
  const host::Elements elements(out);
  for (std::int64_t top = 0; top < rows; top += block_rows) {
    for (std::int64_t left = 0; left < columns; left += block_columns) {
      const auto for_each = [&](auto visit) {
        for (std::int64_t row = top; row < std::min(top + block_rows, rows); ++row) {
          for (std::int64_t column = left; column < std::min(left + block_columns, columns); ++column) {
            visit(row, column);
          }
        }
      };
      float amax = format == Format::e4m3 ? 1e-4F : 6 * 0x1p-126F;
      for_each([&](auto row, auto column) { amax = std::fmax(amax, std::fabs(value(row, column))); });
      float scale = amax / largest;
      float multiplier = largest / amax;
      if (round_scale) {
        int exponent = 0;
        if (std::frexp(scale, &exponent) == 0.5F) --exponent;
        scale = std::ldexp(1.0F, exponent);
        multiplier = std::ldexp(1.0F, -exponent);
      }
      for_each([&](auto row, auto column) {
        store_element(format, elements, row, column, value(row, column) * multiplier);
      });
      store_scale(scales, top / block_rows, left / block_columns, scale);
    }
  }
}

}  // namespace cukiln::quant
