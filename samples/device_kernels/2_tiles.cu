// Lesson 2: a tile by TMA, and a barrier that counts its bytes (sm_90 and later).
//
// Sums the columns of each band of 64 rows. One thread asks for a block's 64 x 64 tile, and then a thread
// takes a column. Rows beyond the tensor read as zero, so the last band needs no mask.
#include <cukiln/device/tma.cuh>

using namespace cukiln;

constexpr int kTile = 64;

__global__ void band_sums(const __grid_constant__ TensorMap x, float* sums) {
  __shared__ alignas(128) bf16 tile[kTile][kTile];
  __shared__ Mbarrier loaded;
  if (threadIdx.x == 0) {
    loaded.init(1);
    fence_async_proxy();
    loaded.arrive_expecting(sizeof tile);
    tma_load(shared_address(tile), x, loaded, blockIdx.x * kTile, blockIdx.y * kTile);
  }
  __syncthreads();  // Nobody waits on the barrier before it exists.
  loaded.wait(0);

  float sum = 0;
  for (int row = 0; row < kTile; ++row) sum += float(tile[row][threadIdx.x]);
  sums[(blockIdx.y * gridDim.x + blockIdx.x) * kTile + threadIdx.x] = sum;
}
