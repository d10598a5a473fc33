// Stochastic rounding with no state: a hash of four values, their place and a seed decides them.
#pragma once

#include "common/formats.cuh"

namespace cukiln {

/// One of the two nearest values that `Format` holds, the nearer the likelier. One half of `word` gives 16
/// random bits.
template <class Format>
CUKILN_DEVICE float round_by_chance(float value, u32 word, bool takes_high) {
  if constexpr (kSameType<Format, FormatOf<bf16>>) {
    constexpr float kLargest = 0x1.FEp127f;
    const u32 chance = takes_high ? word >> 16 : word & 0xFFFF;
    const float rounded = __uint_as_float(__float_as_uint(value) + chance & 0xFFFF0000);
    return fabsf(value) <= kLargest ? rounded : isfinite(value) ? copysignf(kLargest, value) : value;
  } else {
    constexpr bool kIsE4m3 = kSameType<Format, FormatE4m3>;
    // In floating point, since the integer pipe has half the rate. `binade` is the power of two that sets the
    // step, over 512; larger values saturate anyway.
    constexpr float kLeastBinade = (kIsE4m3 ? 0x1p-6f : 1) / 512, kStep = kIsE4m3 ? 64 : 256;
    const float binade = fmaxf(
        __uint_as_float(__float_as_uint(__saturatef(fabsf(value) * 0x1p-9f)) & 0x7F800000), kLeastBinade);
    // 128 steps and a random part of one.
    const float steps =
        __uint_as_float(__byte_perm(word, __float_as_uint(128 * kStep), takes_high ? 0x7632 : 0x7610));
    const float floored = __fmaf_rd(binade, 0x1p23f * kStep, __fmaf_rd(binade, steps, fabsf(value)));
    return copysignf(__fmaf_rn(binade, -(0x1p23f + 128) * kStep, floored), value);
  }
}

/// `first` is the flat index of the run, a multiple of 4. Encoding the result rounds nothing more.
template <class Format, int kCount>
CUKILN_DEVICE Vector<float, kCount> round_stochastically(Vector<float, kCount> values, u64 first, u32 seed) {
  const auto mix = [](u32 word, int shift) { return word ^ word >> shift; };
#pragma unroll
  for (int at = 0; at < kCount; at += 4) {
    const auto bits = [&](int i) { return __float_as_uint(values[at + i]); };
    u32 hash = bits(0) * 0x5671D42B + bits(1) * 0x9995E499 + bits(2) * 0xACE1B8A5 + bits(3) * 0xE153538D +
               u32(first / 4) + at / 4 + seed * 0x9E3779B9;
    hash = mix(mix(hash, 23) * 0x7FEB352D, 16);
    const u32 words[] = {mix(hash * 0x846CA68B, 11), mix(hash * 0xD35A2D97, 11)};
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[at + i] = round_by_chance<Format>(values[at + i], words[i / 2], i % 2 != 0);
  }
  return values;
}

}  // namespace cukiln
