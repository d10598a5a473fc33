// out = cap * tanh(x / cap). A thread takes eight values of one row, and memory bounds the speed.
#include <cukiln/device/convert.cuh>

using namespace cukiln;

template <class T, int kHidden>
__global__ void soft_cap(const T* x, i64 row_stride, T* out, i64 num_tokens, float cap) {
  const i64 first = global_thread_index() * 8;
  const i64 token = first / kHidden;
  if (token >= num_tokens) return;
  Vector<float, 8> values = widen(load<8>(x + token * row_stride + first % kHidden));
  for (float& value : values.items) value = cap * tanhf(value / cap);
  store(out + first, narrow<T>(values));
}
