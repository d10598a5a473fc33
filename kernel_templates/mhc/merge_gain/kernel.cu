// Folds the norm's gain into the projection's weights, and takes the gradient apart again.
//
// Forward, a thread takes one weight. Backward, a block takes 32 columns and a warp every eighth channel. The
// launch and one trip to memory bound the speed.
#include <cukiln/device/vector.cuh>

using namespace cukiln;

template <int kColumns, int kRun>
__global__ void merge_gain_fwd(const float* fn, const float* gain, float* out) {
  const int column = global_thread_index() * kRun;
  if (column >= kColumns) return;
  const i64 at = i64{blockIdx.y} * kColumns + column;
  Vector<float, kRun> weights = load<kRun>(fn + at);
  const Vector<float, kRun> gains = load<kRun>(gain + column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) weights[i] *= gains[i];
  store(out + at, weights);
}

template <int kChannels, int kColumns, int kWarps>
__global__ void merge_gain_bwd(const float* __restrict__ fn, const float* __restrict__ gain,
                               const float* __restrict__ grad_out, float* __restrict__ grad_fn,
                               float* __restrict__ grad_gain) {
  __shared__ float by_warp[kWarps][kWarpSize];
  const int column = blockIdx.x * kWarpSize + lane_index();
  const bool exists = column < kColumns;
  float sum = exists && warp_index() == 0 ? grad_gain[column] : 0;
#pragma unroll
  for (int first = 0; first < kChannels; first += kWarps) {
    const i64 at = i64{first + warp_index()} * kColumns + column;
    if (!exists || (first + kWarps > kChannels && first + warp_index() >= kChannels)) continue;
    sum = __fmaf_rn(grad_out[at], fn[at], sum);
    grad_fn[at] = __fmaf_rn(grad_out[at], gain[column], grad_fn[at]);
  }
  by_warp[warp_index()][lane_index()] = sum;
  __syncthreads();
  if (!exists || warp_index() != 0) return;
#pragma unroll
  for (int warp = 1; warp < kWarps; ++warp) sum += by_warp[warp][lane_index()];
  grad_gain[column] = sum;
}
