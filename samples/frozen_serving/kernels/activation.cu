#include "leaky_relu.cuh"

// One block takes one row.
template <int kWidth>
__global__ void activate(float* x) {
  float* row = x + blockIdx.x * static_cast<long>(kWidth);
  for (int i = threadIdx.x; i < kWidth; i += blockDim.x) row[i] = leaky_relu(row[i]);
}
