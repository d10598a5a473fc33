// The device types that DType names. NVRTC finds this header without any include folder.
// Conversions round to nearest even; the 8-bit types saturate and keep NaN.
#ifndef CUKILN_DEVICE_TYPES_CUH
#define CUKILN_DEVICE_TYPES_CUH

#include <cukiln/device/tensor_map.cuh>

// Which instructions the kernel may use. CUKILN_PORTABLE forces the sm_80 paths, so that they can be tested.
#if defined(CUKILN_PORTABLE) && __CUDA_ARCH__ > 800
#define CUKILN_ARCH 800
#else
#define CUKILN_ARCH __CUDA_ARCH__
#endif

namespace cukiln {

struct f16 {
  unsigned short bits;

  f16() = default;
  __device__ explicit f16(float value) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value)); }
  __device__ operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
};

struct bf16 {
  unsigned short bits;

  bf16() = default;
  __device__ explicit bf16(float value) {
#if CUKILN_ARCH >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#else
    const unsigned word = __float_as_uint(value);
    bits = value != value ? 0x7FFF : (word + 0x7FFF + ((word >> 16) & 1)) >> 16;
#endif
  }
  __device__ operator float() const { return __uint_as_float(static_cast<unsigned>(bits) << 16); }
};

namespace detail {

/// The code of the nearest magnitude in a small float format. Adding a power of two whose last place is the
/// format's step lets the adder do the rounding, for subnormals too.
template <int kMantissaBits, int kBias>
__device__ inline unsigned nearest_code(float value, float largest) {
  constexpr unsigned kLeastNormal = (128 - kBias) << 23;
  const float magnitude = fminf(fabsf(value), largest);
  const unsigned binade = max(__float_as_uint(magnitude) & 0x7F800000u, kLeastNormal);
  const unsigned magic = binade + ((23 - kMantissaBits) << 23);
  const unsigned steps = __float_as_uint(__fadd_rn(magnitude, __uint_as_float(magic))) - magic;
  return steps + ((binade - kLeastNormal) >> (23 - kMantissaBits));
}

template <int kMantissaBits, int kBias>
__device__ inline unsigned char nearest_fp8(float value, float largest) {
  const unsigned sign = (__float_as_uint(value) >> 24) & 0x80;
  return value != value ? 0x7F : sign | nearest_code<kMantissaBits, kBias>(value, largest);
}

}  // namespace detail

struct e4m3 {
  unsigned char bits;

  e4m3() = default;
  __device__ explicit e4m3(float value) {
#if CUKILN_ARCH >= 890
    unsigned short pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
    bits = static_cast<unsigned char>(pair);
#else
    bits = detail::nearest_fp8<3, 7>(value, 448.0f);
#endif
  }
  __device__ operator float() const {
    f16 half;
#if CUKILN_ARCH >= 890
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<unsigned short>(bits)));
    half.bits = static_cast<unsigned short>(pair);
    return half;
#else
    half.bits = (bits & 0x7F) == 0x7F ? 0x7FFF : (bits & 0x80) << 8 | (bits & 0x7F) << 7;
    return __fmul_rn(half, 256.0f);
#endif
  }
};

struct e5m2 {
  unsigned char bits;

  e5m2() = default;
  __device__ explicit e5m2(float value) : bits(detail::nearest_fp8<2, 15>(value, 57344.0f)) {}
  __device__ operator float() const {
    f16 half;
    half.bits = bits << 8;
    return half;
  }
};

/// Two FP4 values, the first in the low half. They have no NaN, which becomes 6.
struct e2m1x2 {
  unsigned char bits;

  e2m1x2() = default;
  __device__ e2m1x2(float first, float second) : bits(code_of(first) | code_of(second) << 4) {}
  __device__ float operator[](int index) const {
    // As the sign and the lowest exponents of an f16, a code has 2^-14 of its value.
    const unsigned code = bits >> 4 * index;
    f16 half;
    half.bits = (code & 8) << 12 | (code & 7) << 9;
    return __fmul_rn(half, 16384.0f);
  }

 private:
  static __device__ unsigned code_of(float value) {
    return (value == value ? __float_as_uint(value) >> 28 & 8 : 0) | detail::nearest_code<1, 1>(value, 6.0f);
  }
};

/// A power of two from 2^-127 to 2^127, or NaN. A magnitude is rounded up, as a scale must be.
struct ue8m0 {
  unsigned char bits;

  ue8m0() = default;
  __device__ explicit ue8m0(float value) {
    const unsigned magnitude = __float_as_uint(value) & 0x7FFFFFFF;
    bits = value != value ? 255 : magnitude <= 0x400000 ? 0 : min((magnitude + 0x7FFFFF) >> 23, 254u);
  }
  __device__ operator float() const {
    return __uint_as_float(bits == 255 ? 0x7FFFFFFF
                           : bits == 0 ? 0x400000
                                       : static_cast<unsigned>(bits) << 23);
  }
};

}  // namespace cukiln

#endif
