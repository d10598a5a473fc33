// Block quantisation: the element formats, the scale of a block, and where scales are stored.
#pragma once

#include "device/convert.cuh"

namespace cukiln {

struct FormatE4m3 {
  static constexpr int kBits = 8;
  static constexpr float kLargest = 448.0f;
  static constexpr float kAmaxFloor = 1e-4f;

  template <int kCount>
  static CUKILN_DEVICE Vector<u8, kCount> encode(const Vector<float, kCount>& values) {
    return bit_cast<Vector<u8, kCount>>(narrow<e4m3>(values));
  }
};

/// Two to a byte, the even column in the low half.
struct FormatE2m1 {
  static constexpr int kBits = 4;
  static constexpr float kLargest = 6.0f;
  static constexpr float kAmaxFloor = 6 * 0x1p-126f;

  static CUKILN_DEVICE u32 code(float value) {
    return detail::nearest_code<1, 1>(value, kLargest) | (__float_as_uint(value) >> 28 & 8);
  }
  template <int kCount>
  static CUKILN_DEVICE Vector<u8, kCount / 2> encode(const Vector<float, kCount>& values) {
    Vector<u8, kCount / 2> bytes;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) bytes[i] = code(values[2 * i]) | code(values[2 * i + 1]) << 4;
    return bytes;
  }
};

struct BlockScale {
  /// What is stored: value = element * scale.
  float scale;
  /// What a value is multiplied by before it is encoded.
  float multiplier;
};

template <class Format, bool kPowerOfTwo>
CUKILN_DEVICE BlockScale block_scale(float amax, float amax_floor = Format::kAmaxFloor) {
  amax = fmaxf(amax, amax_floor);
  const float exact = __fdiv_rn(amax, Format::kLargest);
  if constexpr (kPowerOfTwo) {
    const u32 rounded = (__float_as_uint(exact) + 0x7FFFFF) & 0x7F800000;
    return {__uint_as_float(rounded), __uint_as_float((254u << 23) - rounded)};
  } else {
    return {exact, __fdiv_rn(Format::kLargest, amax)};
  }
}

template <int kCount>
CUKILN_DEVICE float max_magnitude(const Vector<float, kCount>& values) {
  float amax = 0;
#pragma unroll
  for (int i = 0; i < kCount; ++i) amax = fmaxf(amax, fabsf(values[i]));
  return amax;
}

template <class Format, int kCount>
CUKILN_DEVICE auto quantise(Vector<float, kCount> values, float multiplier) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = __fmul_rn(values[i], multiplier);
  return Format::encode(values);
}

/// A matrix of scales: f32, or with `kPacked` their exponent bytes, four columns to a word.
template <bool kPacked>
struct Scales {
  u32* words;
  i64 row_stride;
  i64 column_stride;

  /// The last of a row's `columns` also zeroes the unused bytes of its word.
  CUKILN_DEVICE void store(i64 row, int column, int columns, float scale) const {
    if constexpr (kPacked) {
      u8* bytes = reinterpret_cast<u8*>(words + row * row_stride + column / 4 * column_stride);
      bytes[column % 4] = __float_as_uint(scale) >> 23;
      if (column != columns - 1) return;
      for (int unused = column % 4 + 1; unused < 4; ++unused) bytes[unused] = 0;
    } else {
      words[row * row_stride + column * column_stride] = __float_as_uint(scale);
    }
  }
};

}  // namespace cukiln
