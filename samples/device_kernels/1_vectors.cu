// Lesson 1: wide accesses, conversions and a reduction.
//
// Scales each row to unit RMS. A block takes a row and a thread eight values, which is 16 bytes, the widest
// access. The row stays in registers, so memory is crossed once and bounds the speed.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>

using namespace cukiln;

template <int kWidth>
__global__ void unit_rms(const bf16* x, bf16* out) {
  constexpr int kThreads = kWidth / 8;
  __shared__ float partials[kThreads / kWarpSize];
  const i64 first = global_thread_index() * 8;

  Vector<float, 8> values = widen(load<8>(x + first));
  float squares = 0;
  for (const float value : values.items) squares += value * value;
  const float scale = rsqrtf(reduce_block<kThreads>(squares, Sum{}, partials) / kWidth);
  for (float& value : values.items) value *= scale;
  store(out + first, narrow<bf16>(values));
}
