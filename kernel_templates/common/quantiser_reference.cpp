#include "common/quantiser_reference.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

namespace cukiln::quant::reference {
namespace {

constexpr float kE2m1Values[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

unsigned e2m1_code(float value) {
  if (std::isnan(value)) return 7;
  const float a = std::fabs(value);
  const unsigned magnitude =
      (a > 0.25F) + (a >= 0.75F) + (a > 1.25F) + (a >= 1.75F) + (a > 2.5F) + (a >= 3.5F) + (a > 5);
  return magnitude | (std::signbit(value) ? 8 : 0);
}

unsigned e5m6_code(float value) {
  if (std::isnan(value)) return 0x7FF;
  const float a = std::fabs(value);
  const auto bits = std::bit_cast<std::uint32_t>(a);
  unsigned code = std::isinf(a)   ? 0x7C0
                  : a >= 0x1p-14F ? (bits >> 17) - 112 * 64
                                  : static_cast<unsigned>(a * 0x1p20F);
  const unsigned rest = bits & 0x1FFFF;
  if (rest > 0x10000 || (rest == 0x10000 && code % 2 == 1)) ++code;
  return code | (std::signbit(value) ? 0x800 : 0);
}

/// One of the three hexadecimal digits of an e5m6 code, the highest first.
struct Digit {
  Digit(const host::Elements& data, std::int64_t row, std::int64_t column, int place)
      : byte(data.raw<std::uint8_t>(row, (3 * column + place) / 2 ^ 3)),
        shift((3 * column + place) % 2 == 0 ? 4 : 0) {}

  std::uint8_t& byte;
  int shift;
};

void set_nibble(std::uint8_t& byte, int shift, unsigned nibble) {
  byte = (byte & ~(15U << shift)) | (nibble & 15) << shift;
}

}  // namespace

float element(const TensorView& data, std::int64_t row, std::int64_t column) {
  const host::Elements elements(data);
  if (data.dtype == DType::i8 || data.dtype == DType::e2m1) {
    const unsigned code = elements.raw<std::uint8_t>(row, column / 2) >> (column % 2 * 4);
    return (code & 8) != 0 ? -kE2m1Values[code & 7] : kE2m1Values[code & 7];
  }
  if (data.dtype != DType::u8) return elements.get(row, column);
  std::uint16_t half = 0;
  for (int place = 0; place < 3; ++place) {
    const Digit digit(elements, row, column, place);
    half = (half | (digit.byte >> digit.shift & 15)) << 4;
  }
  return static_cast<float>(host::decode(DType::f16, &half));
}

void set_element(const TensorView& data, std::int64_t row, std::int64_t column, float value) {
  const host::Elements elements(data);
  if (data.dtype == DType::i8 || data.dtype == DType::e2m1) {
    set_nibble(elements.raw<std::uint8_t>(row, column / 2), column % 2 == 0 ? 0 : 4, e2m1_code(value));
  } else if (data.dtype == DType::u8) {
    for (int place = 0; place < 3; ++place) {
      const Digit digit(elements, row, column, place);
      set_nibble(digit.byte, digit.shift, e5m6_code(value) >> (8 - 4 * place));
    }
  } else {
    elements.set(value, row, column);
  }
}

float scale(const TensorView& scales, BlockSize block, std::int64_t row, std::int64_t column) {
  if (!scales) return 1;
  const host::Elements elements(scales);
  const std::int64_t across = column / block[1];
  if (scales.dtype != DType::i32) return elements.get(row / block[0], across);
  const std::uint32_t exponent =
      elements.raw<std::uint32_t>(row / block[0], across / 4) >> (across % 4 * 8) & 255;
  return exponent == 255 ? NAN : std::bit_cast<float>(exponent << 23);
}

void set_scale(const TensorView& scales, BlockSize block, std::int64_t row, std::int64_t column,
               float value) {
  const host::Elements elements(scales);
  const std::int64_t across = column / block[1];
  if (scales.dtype != DType::i32) return elements.set(value, row / block[0], across);
  auto& word = elements.raw<std::uint32_t>(row / block[0], across / 4);
  word = (across % 4 == 0 ? 0 : word) | (std::bit_cast<std::uint32_t>(value) >> 23 & 255) << (across % 4 * 8);
}

Matrix dequantised(const TensorView& data, const TensorView& scales, BlockSize block) {
  return
      [=](auto row, auto column) { return element(data, row, column) * scale(scales, block, row, column); };
}

TensorView swapped(TensorView scales) {
  std::swap(scales.shape[0], scales.shape[1]);
  std::swap(scales.strides[0], scales.strides[1]);
  return scales;
}

std::array<float, 4> rounded_at_random(std::array<float, 4> values, DType format, std::uint64_t group,
                                       std::uint32_t seed) {
  const auto mix = [](std::uint32_t word, int shift) { return word ^ word >> shift; };
  const auto bits = std::bit_cast<std::array<std::uint32_t, 4>>(values);
  std::uint32_t hash = bits[0] * 0x5671D42B + bits[1] * 0x9995E499 + bits[2] * 0xACE1B8A5 +
                       bits[3] * 0xE153538D + static_cast<std::uint32_t>(group) + seed * 0x9E3779B9;
  hash = mix(mix(hash, 23) * 0x7FEB352D, 16);
  const std::uint32_t words[] = {mix(hash * 0x846CA68B, 11), mix(hash * 0xD35A2D97, 11)};
  const int mantissa = format == DType::bf16 ? 7 : format == DType::e4m3 ? 3 : 1;
  const int least_exponent = format == DType::bf16 ? -126 : format == DType::e4m3 ? -6 : 0;
  for (int i = 0; i < 4; ++i) {
    if (!std::isfinite(values[i])) continue;
    const float magnitude = std::fabs(values[i]);
    const float least_normal = std::ldexp(1.0F, least_exponent);
    const double step = std::ldexp(1.0, std::ilogb(std::max(magnitude, least_normal)) - mantissa);
    const double rounded =
        std::floor(magnitude / step + (words[i / 2] >> i % 2 * 16 & 0xFFFF) * 0x1p-16) * step;
    values[i] = std::copysign(static_cast<float>(std::min(rounded, 0x1.FEp127)), values[i]);
  }
  return values;
}

void Area::for_each(const std::function<void(std::int64_t, std::int64_t)>& visit) const {
  for (std::int64_t row = top; row < bottom; ++row) {
    for (std::int64_t column = left; column < right; ++column) visit(row, column);
  }
}

void Area::for_each_block(BlockSize block, const std::function<void(const Area&)>& visit) const {
  for (std::int64_t row = top; row < bottom; row += block[0]) {
    for (std::int64_t column = left; column < right; column += block[1]) {
      visit({row, std::min(row + block[0], bottom), column, std::min(column + block[1], right)});
    }
  }
}

void Quantiser::operator()(const Area& area, const Matrix& value, const TensorView& out,
                           const TensorView& scales) const {
  const float largest = format == e4m3 ? 448 : format == e2m1 ? 6 : 65024;
  const auto factor = [&](auto row, auto column) { return input_scale ? input_scale(row, column) : 1; };
  area.for_each_block(block, [&](const Area& part) {
    float amax = amax_floor.value_or(format == e2m1 ? 6 * 0x1p-126F : 1e-4F);
    bool has_nan = false;
    part.for_each([&](auto row, auto column) {
      const float magnitude = std::fabs(value(row, column) * factor(row, column));
      has_nan |= std::isnan(magnitude);
      if (magnitude > amax) amax = std::min(magnitude, FLT_MAX);
    });
    float stored = amax / largest;
    float multiplier = largest / amax;
    if (round_scale) {
      int exponent = 0;
      if (std::frexp(stored, &exponent) == 0.5F) --exponent;
      stored = std::ldexp(1.0F, exponent);
      multiplier = std::ldexp(1.0F, -exponent);
    }
    if (scales.dtype == DType::e4m3) {
      stored = host::round_to(DType::e4m3, stored);
      multiplier = 1 / stored;
    }
    if (has_nan && format == e2m1) stored = multiplier = NAN;
    packs_rows ? set_scale(swapped(scales), {block[1], block[0]}, part.left, part.top, stored)
               : set_scale(scales, block, part.top, part.left, stored);
    if (!out) return;
    const auto scaled = [&](std::int64_t row, std::int64_t column) {
      return value(row, column) * (factor(row, column) * multiplier);
    };
    part.for_each([&](auto row, auto column) {
      if (!seed) return set_element(out, row, column, scaled(row, column));
      const std::int64_t first = column / 4 * 4;
      const std::array four{scaled(row, first), scaled(row, first + 1), scaled(row, first + 2),
                            scaled(row, first + 3)};
      set_element(out, row, column,
                  rounded_at_random(four, format == e4m3 ? DType::e4m3 : DType::e2m1,
                                    (row * area.right + first) / 4, *seed)[column % 4]);
    });
  });
}

void quantise_with_scales(const Area& area, const Matrix& value, const TensorView& scales, BlockSize block,
                          const TensorView& out) {
  area.for_each([&](auto row, auto column) {
    set_element(out, row, column, value(row, column) * (1 / scale(scales, block, row, column)));
  });
}

}  // namespace cukiln::quant::reference
