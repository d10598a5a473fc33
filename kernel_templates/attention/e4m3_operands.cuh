// An e4m3 cache meets the tensor cores as f16, which holds its values exactly.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/mma.cuh>

namespace cukiln::attention {

/// A left operand from two blocks of 8 tokens by 16 channels, which `load_blocks<kValues>` has read.
/// Of keys, a lane gets four adjacent channels, so the queries' channels must be ordered alike. Values are
/// transposed: the even channels make the top half and the odd ones the bottom half.
template <bool kValues>
CUKILN_DEVICE Blocks widen_operand(u32 early_bytes, u32 late_bytes) {
  const auto widen_bytes = [](u32 bytes) {
    return bit_cast<Vector<u32, 2>>(
        halves_of(bit_cast<Vector<e4m3, 4>>(kValues ? __byte_perm(bytes, 0, 0x3120) : bytes)));
  };
  const auto early = widen_bytes(early_bytes), late = widen_bytes(late_bytes);
  return kValues ? Blocks{early[0], early[1], late[0], late[1]}
                 : Blocks{early[0], late[0], early[1], late[1]};
}

struct PowerOfTwo {
  float scale, inverse;
};

/// What brings a largest magnitude near the top of the range of f16.
CUKILN_DEVICE PowerOfTwo scale_into_f16(float largest) {
  constexpr u32 kBias = 127, kHeadroom = 14;
  const u32 exponent = __float_as_uint(max(largest, 0x1p-100F)) >> 23;
  return {__uint_as_float((2 * kBias + kHeadroom - exponent) << 23),
          __uint_as_float((exponent - kHeadroom) << 23)};
}

}  // namespace cukiln::attention
