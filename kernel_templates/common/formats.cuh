// The element formats. `encode` turns a run of f32 values into the `Unit`s that memory holds; `decode` gives
// their exact values in the narrowest of f16, bf16 and f32 that holds them.
#pragma once

#include <cukiln/device/convert.cuh>

namespace cukiln {

/// One element to a unit: f32, bf16 or f16.
template <class T>
struct FormatOf {
  using Unit = T;
  static constexpr int kBits = 8 * sizeof(T);
  static __device__ constexpr u32 units(u32 elements) { return elements; }

  template <int kCount>
  static CUKILN_DEVICE Vector<T, kCount> encode(const Vector<float, kCount>& values) {
    return narrow<T>(values);
  }
  template <int kCount>
  static CUKILN_DEVICE Vector<T, kCount> decode(const Vector<T, kCount>& stored) {
    return stored;
  }
};

struct FormatE4m3 {
  using Unit = u8;
  static constexpr int kBits = 8;
  static constexpr float kLargest = 448.0f;
  static constexpr float kAmaxFloor = 1e-4f;
  static __device__ constexpr u32 units(u32 elements) { return elements; }

  template <int kCount>
  static CUKILN_DEVICE Vector<u8, kCount> encode(const Vector<float, kCount>& values) {
    return bit_cast<Vector<u8, kCount>>(narrow<e4m3>(values));
  }
  template <int kCount>
  static CUKILN_DEVICE Vector<f16, kCount> decode(const Vector<u8, kCount>& bytes) {
    return halves_of(bit_cast<Vector<e4m3, kCount>>(bytes));
  }
};

/// Two to a byte, the even column in the low half. It has no NaN, which becomes 6.
struct FormatE2m1 {
  using Unit = u8;
  static constexpr int kBits = 4;
  static constexpr float kLargest = 6.0f;
  static constexpr float kAmaxFloor = 6 * 0x1p-126f;
  static __device__ constexpr u32 units(u32 elements) { return elements / 2; }

  /// The code of a magnitude `a` is min(2a, a + 2, a/2 + 4, 7), rounded to nearest even. Adding 2^23 to each
  /// term rounds it into the low bits, which keeps most of the work off the half-rate integer pipe.
  template <int kCount>
  static CUKILN_DEVICE Vector<u8, kCount / 2> encode(const Vector<float, kCount>& values) {
    constexpr float kRounder = 0x1p23f;
    constexpr u32 kRounderBits = 0x4B000000;
    constexpr int kPerWord = smaller(kCount, 8);
    Vector<typename detail::Word<kPerWord / 2>::Type, kCount / kPerWord> words;
#pragma unroll
    for (int word = 0; word < kCount / kPerWord; ++word) {
      u32 codes = 0;
      u32 top_nibbles = 0;
#pragma unroll
      for (int i = kPerWord - 1; i >= 0; --i) {
        const float value = values[word * kPerWord + i];
        const float a = fabsf(value);
        const float code = fminf(fminf(__fmaf_rn(a, 2, kRounder), __fadd_rn(a, kRounder + 2)),
                                 fminf(__fmaf_rn(a, 0.5f, kRounder + 4), kRounder + 7));
        codes = codes * 16 + (__float_as_uint(code) - kRounderBits);
        top_nibbles = __funnelshift_l(__float_as_uint(value), top_nibbles, 4);
      }
      words[word] = codes | (top_nibbles & 0x88888888);
    }
    return bit_cast<Vector<u8, kCount / 2>>(words);
  }

  /// The codes of 16-bit floats times a power of two, whose double and half their type holds. That product is
  /// exact, so the same sums work on pairs.
  template <class T, int kCount>
  static CUKILN_DEVICE Vector<u8, kCount / 2> encode(const Vector<T, kCount>& values, float power_of_two) {
    constexpr bool kIsBf16 = kSameType<T, bf16>;
    constexpr u32 kOnes = 0x00010001, kRounders = (kIsBf16 ? 0x4300 : 0x6400) * kOnes;
    const auto term = [](u32 pair, float factor, u32 offset) {
      const u32 factors = pack_pair<T>(factor, factor), rounders = kRounders + offset * kOnes;
      if constexpr (kIsBf16) {
        asm("abs.bf16x2 %0, %0;" : "+r"(pair));
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(rounders));
      } else {
        asm("abs.f16x2 %0, %0;" : "+r"(pair));
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(pair) : "r"(factors), "r"(rounders));
      }
      return pair;
    };
    const auto least = [](u32 a, u32 b) {
      if constexpr (kIsBf16) {
        asm("min.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
      } else {
        asm("min.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
      }
      return a;
    };
    const u32 sign_mask = isnan(power_of_two) ? 0 : 0x88888888;
    const auto pairs = bit_cast<Vector<u32, kCount / 2>>(values);
    Vector<u32, kCount / 8> words;
#pragma unroll
    for (int word = 0; word < kCount / 8; ++word) {
      const u32* given = &pairs[4 * word];
      u32 codes[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const u32 a = given[i];
        codes[i] = least(least(term(a, 2 * power_of_two, 0), term(a, power_of_two, 2)),
                         least(term(a, 0.5f * power_of_two, 4), kRounders + 7 * kOnes));
      }
      const u32 low = __byte_perm(codes[0], codes[1], 0x6420), high = __byte_perm(codes[2], codes[3], 0x6420);
      const u32 low_signs = __byte_perm(given[0], given[1], 0x7531),
                high_signs = __byte_perm(given[2], given[3], 0x7531);
      const u32 signs = __byte_perm(low_signs, high_signs, 0x6420) >> 4 & 0x0F0F0F0F |
                        __byte_perm(low_signs, high_signs, 0x7531) & 0xF0F0F0F0;
      words[word] = __byte_perm(low, high, 0x6420) + 16 * __byte_perm(low, high, 0x7531) | signs & sign_mask;
    }
    return bit_cast<Vector<u8, kCount / 2>>(words);
  }

  /// The same for values that are codes already: only the eight magnitudes are encoded, and make a table.
  template <int kBytes>
  static CUKILN_DEVICE Vector<u8, kBytes> recode(const Vector<u8, kBytes>& bytes, float power_of_two) {
    const auto magnitudes =
        bit_cast<Vector<f16, 8>>(Vector<u32, 4>{0x38000000, 0x3E003C00, 0x42004000, 0x46004400});
    const u32 codes = bit_cast<u32>(encode(magnitudes, power_of_two));
    const u32 even = codes & 0x0F0F0F0F, odd = codes >> 4 & 0x0F0F0F0F;
    const uint2 table{__byte_perm(even, odd, 0x5140), __byte_perm(even, odd, 0x7362)};
    auto words = bit_cast<Vector<u32, kBytes / 4>>(bytes);
#pragma unroll
    for (u32& word : words.items) {
      const uint2 found = entries_of(word, table);
      word = __byte_perm(found.x, found.y, 0x6420) + 16 * __byte_perm(found.x, found.y, 0x7531) |
             word & 0x88888888;
    }
    return bit_cast<Vector<u8, kBytes>>(words);
  }

  /// A magnitude of n becomes n set bits, so that OR finds the largest.
  template <int kBytes>
  static CUKILN_DEVICE float largest(const Vector<u8, kBytes>& bytes) {
    u32 bits = 0;
#pragma unroll
    for (const u32 word : bit_cast<Vector<u32, kBytes / 4>>(bytes).items) {
      const uint2 found = entries_of(word, {0x07030100, 0x7F3F1F0F});
      bits |= found.x | found.y;
    }
    bits |= bits >> 16;
    return bit_cast<f16>(u16(__byte_perm(0x3E3C3800, 0x46444240, __popc((bits | bits >> 8) & 0xFF) << 4)));
  }

  /// The byte of `table` for each of eight codes' magnitudes.
  static CUKILN_DEVICE uint2 entries_of(u32 codes, uint2 table) {
    codes &= 0x77777777;
    uint2 found;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(found.x) : "r"(table.x), "r"(table.y), "r"(codes));
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(found.y) : "r"(table.x), "r"(table.y), "r"(codes >> 16));
    return found;
  }

  /// A byte for each code: its magnitude's entry of `table`, with its sign in the top bit.
  template <int kBytes>
  static CUKILN_DEVICE Vector<u8, 2 * kBytes> look_up(const Vector<u8, kBytes>& bytes, uint2 table) {
    constexpr int kWordBytes = smaller(kBytes, 4);
    constexpr int kFound = smaller(2 * kBytes, 4);
    const auto words = bit_cast<Vector<typename detail::Word<kWordBytes>::Type, kBytes / kWordBytes>>(bytes);
    Vector<typename detail::Word<kFound>::Type, 2 * kBytes / kFound> found;
#pragma unroll
    for (int i = 0; i < 2 * kBytes / kFound; ++i) {
      const u32 codes = words[i / 2];
      const u32 signs = __byte_perm(codes << 4, codes, i % 2 ? 0x7362 : 0x5140);
      found[i] = __byte_perm(table.x, table.y, (codes & 0x77777777) >> i % 2 * 16) | (signs & 0x80808080);
    }
    return bit_cast<Vector<u8, 2 * kBytes>>(found);
  }

  /// Every value is an f16 whose low byte is zero.
  template <int kBytes>
  static CUKILN_DEVICE Vector<f16, 2 * kBytes> decode(const Vector<u8, kBytes>& bytes) {
    const auto high = bit_cast<Vector<u32, kBytes / 2>>(look_up(bytes, {0x3E3C3800, 0x46444240}));
    Vector<u32, kBytes> pairs;
#pragma unroll
    for (int i = 0; i < kBytes; ++i) pairs[i] = __byte_perm(high[i / 2], 0, i % 2 ? 0x3424 : 0x1404);
    return bit_cast<Vector<f16, 2 * kBytes>>(pairs);
  }
};

/// The top 12 bits of an f16. Eight codes fill three words, the first code in the highest bits.
struct FormatE5m6 {
  using Unit = u32;
  static constexpr int kBits = 12;
  static constexpr float kLargest = 65024.0f;
  static constexpr float kAmaxFloor = 1e-4f;
  static __device__ constexpr u32 units(u32 elements) { return ceil_div(3 * elements, 8); }

  /// Truncates, then rounds by the low 17 bits of the f32: to nearest even, except for subnormal results.
  static CUKILN_DEVICE Vector<u32, 2> codes_of(float first, float second) {
    u32 halves;
    asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(halves) : "f"(second), "f"(first));
    const auto round = [](u32 truncated, float value) {
      // The low bits of a NaN would carry into its sign.
      const u32 rest = min(__float_as_int(value), 0x7FC00000) & 0x1FFFF;
      return truncated + ((rest + (truncated & 1) + 0xFFFF) >> 17);
    };
    return {round(halves >> 4 & 0xFFF, first), round(halves >> 20, second)};
  }

  template <int kCount>
  static CUKILN_DEVICE Vector<u32, kCount / 8 * 3> encode(const Vector<float, kCount>& values) {
    Vector<u32, kCount / 8 * 3> words;
#pragma unroll
    for (int eight = 0; eight < kCount / 8; ++eight) {
      u32 pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const auto codes = codes_of(values[8 * eight + 2 * i], values[8 * eight + 2 * i + 1]);
        pairs[i] = codes[0] * 4096 + codes[1];
      }
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        words[3 * eight + i] = pairs[i] << (8 + 8 * i) | pairs[i + 1] >> (16 - 8 * i);
      }
    }
    return words;
  }

  /// Two words give the four codes that start them.
  template <int kWords, int kCount = kWords == 2 ? 4 : kWords / 3 * 8>
  static CUKILN_DEVICE Vector<f16, kCount> decode(const Vector<u32, kWords>& words) {
    Vector<u32, kCount / 2> pairs;
#pragma unroll
    for (int i = 0; i < kCount / 2; ++i) {
      const int word = 24 * i / 32;
      const u32 codes = __funnelshift_l(words[smaller(word + 1, kWords - 1)], words[word], 24 * i % 32);
      pairs[i] = __byte_perm(codes, codes << 12, 0x7632) & 0xFFF0FFF0;
    }
    return bit_cast<Vector<f16, kCount>>(pairs);
  }
};

}  // namespace cukiln
