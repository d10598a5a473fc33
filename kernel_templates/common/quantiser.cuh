// Block quantisation: the scale of a block, and where scales are stored.
#pragma once

#include "common/arguments.cuh"
#include "common/formats.cuh"

namespace cukiln {

struct BlockScale {
  /// What is stored: value = element * scale.
  float scale;
  /// What a value is multiplied by before it is encoded.
  float multiplier;
};

/// e2m1 has no NaN, so one makes its block's scale NaN.
template <class Format>
constexpr bool kScaleCarriesNan = kSameType<Format, FormatE2m1>;

/// The larger of two magnitudes. Without `kKeepsNan`, a NaN loses to a number.
template <bool kKeepsNan>
struct LargerMagnitude {
  CUKILN_DEVICE float operator()(float a, float b) const {
    if constexpr (!kKeepsNan) return fmaxf(a, b);
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
};

/// An infinite `amax` counts as the largest f32. `amax_floor` over the format's largest must be normal.
template <class Format, bool kPowerOfTwo, ScaleStorage kStorage = ScaleStorage::f32>
CUKILN_DEVICE BlockScale block_scale(float amax, float amax_floor = Format::kAmaxFloor) {
  const bool is_nan = kScaleCarriesNan<Format> && isnan(amax);
  const auto unless_nan = [is_nan](float value) { return is_nan ? __uint_as_float(0x7FFFFFFF) : value; };
  amax = fmaxf(amax, amax_floor);
  if constexpr (kPowerOfTwo) {
    // The rounded quotient exceeds a power of two only if the exact one does, so no division is needed.
    constexpr u32 kOne = 127 << 23;
    const u32 scale =
        (__float_as_uint(amax) - __float_as_uint(Format::kLargest) + kOne + 0x7FFFFF) & 0x7F800000;
    return {unless_nan(__uint_as_float(scale)), unless_nan(__uint_as_float(2 * kOne - scale))};
  } else if constexpr (kStorage == ScaleStorage::e4m3) {
    const float scale = e4m3(__fdiv_rn(amax, Format::kLargest));
    return {unless_nan(scale), unless_nan(__frcp_rn(scale))};
  } else {
    amax = fminf(amax, 0x1.fffffep127f);
    return {unless_nan(__fdiv_rn(amax, Format::kLargest)), unless_nan(__fdiv_rn(Format::kLargest, amax))};
  }
}

/// Element by element, the larger magnitude, with any sign.
template <bool kKeepsNan = false, class T, int kCount>
CUKILN_DEVICE Vector<T, kCount> larger_magnitudes(Vector<T, kCount> first, const Vector<T, kCount>& second) {
  if constexpr (kSameType<T, float>) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      first[i] = LargerMagnitude<kKeepsNan>{}(fabsf(first[i]), fabsf(second[i]));
    return first;
  } else {
    auto a = bit_cast<Vector<u32, kCount / 2>>(first);
    const auto b = bit_cast<Vector<u32, kCount / 2>>(second);
#define CUKILN_LARGER_PAIR(nan, type)                                                                     \
  if constexpr (kHas<Capability::abs_min_max>) {                                                          \
    asm("max" nan ".xorsign.abs." type " %0, %0, %1;" : "+r"(a[i]) : "r"(b[i]));                          \
  } else {                                                                                                \
    asm("max" nan "." type " %0, %1, %2;" : "=r"(a[i]) : "r"(a[i] & 0x7FFF7FFF), "r"(b[i] & 0x7FFF7FFF)); \
  }
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      if constexpr (kKeepsNan && kSameType<T, bf16>) {
        CUKILN_LARGER_PAIR(".NaN", "bf16x2")
      } else if constexpr (kKeepsNan) {
        CUKILN_LARGER_PAIR(".NaN", "f16x2")
      } else if constexpr (kSameType<T, bf16>) {
        CUKILN_LARGER_PAIR("", "bf16x2")
      } else {
        CUKILN_LARGER_PAIR("", "f16x2")
      }
    }
#undef CUKILN_LARGER_PAIR
    return bit_cast<Vector<T, kCount>>(a);
  }
}

/// Of f32, bf16 or f16 values, a power of two of them.
template <bool kKeepsNan = false, class T, int kCount>
CUKILN_DEVICE float max_magnitude(const Vector<T, kCount>& values) {
  if constexpr (kCount == 1) {
    return fabsf(values[0]);
  } else if constexpr (kCount == 2 && sizeof(T) == 2) {
    return max_magnitude<kKeepsNan>(widen(values));
  } else {
    const auto halves = bit_cast<Vector<Vector<T, kCount / 2>, 2>>(values);
    return max_magnitude<kKeepsNan>(larger_magnitudes<kKeepsNan>(halves[0], halves[1]));
  }
}

/// Each value times its own factor, or times the only one. Never fused with a later addition.
template <int kCount, int kFactors>
CUKILN_DEVICE Vector<float, kCount> multiply(Vector<float, kCount> values,
                                             const Vector<float, kFactors>& factors) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = __fmul_rn(values[i], factors[i % kFactors]);
  return values;
}

template <int kCount>
CUKILN_DEVICE Vector<float, kCount> multiply(const Vector<float, kCount>& values, float factor) {
  return multiply(values, Vector<float, 1>{factor});
}

template <class Format, int kCount>
CUKILN_DEVICE auto quantise(const Vector<float, kCount>& values, float multiplier) {
  return Format::encode(multiply(values, multiplier));
}

/// The scale in one byte of a word. The byte 255 is a NaN and not an infinity.
CUKILN_DEVICE float unpack_scale(u32 word, u32 byte) {
  const float scale = __uint_as_float((word >> byte * 8 & 0xFF) << 23);
  return __fmaf_rn(scale, 0, scale);
}

template <ScaleStorage kStorage>
struct Scales : ScalesData {
  template <class Element>
  CUKILN_DEVICE Element& at(i64 row, u32 column) const {
    return reinterpret_cast<Element*>(words)[row * row_stride + column * column_stride];
  }

  CUKILN_DEVICE float load(i64 row, u32 column) const {
    if constexpr (kStorage == ScaleStorage::bytes) return at<ue8m0>(row, column);
    if constexpr (kStorage == ScaleStorage::e4m3) return at<e4m3>(row, column);
    if constexpr (kStorage == ScaleStorage::packed) return unpack_scale(at<u32>(row, column / 4), column % 4);
    if constexpr (kStorage == ScaleStorage::packed_rows)
      return unpack_scale(at<u32>(row >> 2, column), row & 3);
    return at<float>(row, column);
  }

  /// `count` is of the scales along the packed axis. The last of them also zeroes the unused bytes of its
  /// word.
  CUKILN_DEVICE void store(i64 row, u32 column, u32 count, float scale) const {
    if constexpr (kStorage == ScaleStorage::bytes) {
      at<u8>(row, column) = __float_as_uint(scale) >> 23;
    } else if constexpr (kStorage == ScaleStorage::e4m3) {
      at<e4m3>(row, column) = e4m3(scale);
    } else if constexpr (kStorage == ScaleStorage::f32) {
      at<float>(row, column) = scale;
    } else {
      constexpr bool kAlongRow = kStorage == ScaleStorage::packed;
      const u32 place = kAlongRow ? column : row;
      u8* bytes = reinterpret_cast<u8*>(kAlongRow ? &at<u32>(row, column / 4) : &at<u32>(row >> 2, column));
      bytes[place % 4] = __float_as_uint(scale) >> 23;
      if (count % 4 == 0 || place != count - 1) return;
      for (u32 unused = count % 4; unused < 4; ++unused) bytes[unused] = 0;
    }
  }
};

}  // namespace cukiln
