// Lesson 3: warps with roles, a ring of stages, and WGMMA (sm_90a).
//
// out = a * transpose(b), in tiles of 64 x 64. Warp 4 loads the tiles along k while warps 0 to 3 multiply.
//
//   Barrier      Signalled by            Awaited by    Meaning
//   full[step]   TMA, with the bytes     multipliers   the stage holds this step's tiles
//   empty[step]  the four multipliers    loader        the stage can take a later step
#include <cukiln/device/barrier_ring.cuh>
#include <cukiln/device/tma.cuh>
#include <cukiln/device/wgmma.cuh>

using namespace cukiln;

/// 64 bf16 values are the 128 bytes that a swizzled row has.
constexpr int kTile = 64;
/// Two stages are on their way while one is multiplied.
constexpr int kStages = 3;
constexpr int kMultipliers = 4;

struct Shared {
  struct {
    bf16 a[kTile][kTile], b[kTile][kTile];
  } stages[kStages];
  BarrierRing<kStages> full, empty;
};

static_assert(sizeof(Shared) <= 49 << 10, "what the launch asks for");

CUKILN_DEVICE void load_tiles(Shared& shared, const TensorMap& a, const TensorMap& b, int steps) {
  for (int step = 0; step < steps; ++step) {
    if (step >= kStages) shared.empty.wait(step - kStages);
    auto& stage = shared.stages[step % kStages];
    shared.full[step].arrive_expecting(sizeof stage);
    tma_load(shared_address(stage.a), a, shared.full[step], step * kTile, blockIdx.y * kTile);
    tma_load(shared_address(stage.b), b, shared.full[step], step * kTile, blockIdx.x * kTile);
  }
}

CUKILN_DEVICE Vector<float, 32> multiply_tiles(Shared& shared, int steps) {
  Vector<float, 32> sum{};
  for (int step = 0; step < steps; ++step) {
    shared.full.wait(step);
    const auto& stage = shared.stages[step % kStages];
    Blocks a[kTile / 16];
    for (int i = 0; i < kTile / 16; ++i) {
      a[i] = load_blocks(shared_address(stage.a) +
                         swizzle128(warp_index() * 16 + lane_index() % 16, 2 * i + lane_index() / 16));
      pin(a[i]);
    }
    pin(sum);
    wgmma_fence();
    for (int i = 0; i < kTile / 16; ++i)
      wgmma_bf16<true, false>(sum, a[i], swizzled_operand(shared_address(stage.b) + 32 * i));
    wgmma_commit();
    wgmma_wait();
    pin(sum);
    shared.empty[step].arrive_as_warp();
  }
  return sum;
}

__global__ void __launch_bounds__((kMultipliers + 1) * kWarpSize)
    product(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, float* out, int k) {
  static_assert(kHas<Capability::wgmma>);
  Shared& shared = dynamic_shared<Shared>();
  if (warp_index() == 0) {
    shared.full.init(1);
    shared.empty.init(kMultipliers);
    fence_async_proxy();
  }
  __syncthreads();

  if (warp_index() == kMultipliers) {
    if (elect_one_lane()) load_tiles(shared, a, b, ceil_div(k, kTile));
    return;
  }
  const Vector<float, 32> sum = multiply_tiles(shared, ceil_div(k, kTile));
  for (int i = 0; i < 32; i += 2) {
    const i64 row = blockIdx.y * kTile + warp_index() * 16 + i / 2 % 2 * 8 + lane_index() / 4;
    const int column = blockIdx.x * kTile + i / 4 * 8 + lane_index() % 4 * 2;
    store(out + row * gridDim.x * kTile + column, Vector<float, 2>{sum[i], sum[i + 1]});
  }
}
