#include <cukiln/device/types.cuh>

// One block scales one row. The width is a constant, so the loop unrolls.
template <class T, int kWidth>
__global__ void scale(const T* x, T* y, float factor) {
  const long row = blockIdx.x * static_cast<long>(kWidth);
  for (int i = threadIdx.x; i < kWidth; i += blockDim.x) y[row + i] = T(float(x[row + i]) * factor);
}
