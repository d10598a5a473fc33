// Adds up the stretches' parts of the gradients of dt_bias and A_log, in a fixed order.
//
// A block has one head, and a thread one column of some stretches. The latency of L2 bounds it.
#include <cukiln/device/reduce.cuh>
#include "delta/bwd/arguments.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <int kParts>
__global__ void __launch_bounds__(kParameterThreads)
    delta_parameters(const __grid_constant__ Gradients gradients, float* dt_bias, float* a_log) {
  constexpr int kColumns = 2 * kParts, kRows = smaller(kParameterThreads / kColumns, 64);
  __shared__ float sums[kRows][kColumns];
  wait_for_earlier_kernels();
  const int head = blockIdx.x, column = threadIdx.x % kColumns, row = threadIdx.x / kColumns;
  if (row < kRows) {
    float sum = 0;
#pragma unroll 16
    for (i64 stretch = row; stretch < gradients.stretches; stretch += kRows) {
      const float part = gradients.parts[(stretch * gridDim.x + head) * kColumns + column];
      sum += gradients.table == nullptr || gradients.table[stretch].tokens != 0 ? part : 0;
    }
    sums[row][column] = sum;
  }
  __syncthreads();
  if (warp_index() > 1) return;
  float total = 0;
  for (int part = lane_index(); part < kParts; part += kWarpSize) {
    float sum = 0;
#pragma unroll
    for (int other = 0; other < kRows; ++other) sum += sums[other][warp_index() * kParts + part];
    if (warp_index() == 0 && dt_bias != nullptr) dt_bias[head * kParts + part] = sum;
    total += sum;
  }
  total = reduce_lanes(total, Sum{});
  if (warp_index() == 1 && lane_index() == 0 && a_log != nullptr) a_log[head] = total;
}
