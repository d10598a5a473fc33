// out = a * transpose(b) on Hopper, in all the grouped forms: for bf16 operands, optionally with SwiGLU, and
// for e4m3 ones with a scale for each 128 elements along k.
//
// One persistent block runs on each SM. A warp streams the operands by TMA through a ring of stages, and
// another streams any scales beside them. One or two warpgroups each own slabs of 64 rows of the tile, and
// skip those that a group's end leaves empty. In bf16 the tensor cores keep the sums. In e4m3 they form each
// block's product, which the warpgroup adds, scaled, to sums in f32; while one scales, the other multiplies.
// The blocks are always added in order, so a row's result depends on neither the tiling nor the other rows.
//
// Large tiles are bound by the tensor cores. With few rows the bound is reading b: the tile then loads only
// 16 or 32 rows of a, is narrow enough to give every SM a share of b, and keeps several blocks' products in
// flight.
//
//   Barrier  For      Signalled by                      Awaited by      Meaning
//   full     a stage  both streamers and their copies   multipliers     tile, operands and scales are in
//   empty    a stage  multipliers of the whole cluster  both streamers  the stage can be overwritten
//   read     a chunk  multipliers                       scales' warp    its scales can be overwritten
#include "gemm/check_index.cuh"
#include "gemm/sm90/consumer.cuh"
#include "gemm/sm90/producers.cuh"
#include "gemm/sm90/results.cuh"

namespace cukiln::gemm::sm90 {

template <class S>
CUKILN_DEVICE void multiply_tiles(Shared<S>& shared, int warp, const TensorMap& out_map,
                                  const Problem& problem) {
  const int strip_row = warp * kStripRows;
  Consumer<S> consumer(shared, warp);
#pragma unroll 1
  while (true) {
    const Tile tile = consumer.next_tile();
    if (__any_sync(kFullWarp, tile.group == kNoGroup)) break;
    const int rows_below = __shfl_sync(kFullWarp, tile.rows, 0) - warp / 4 * kSlabRows;
    if (rows_below <= 0) {
      consumer.pass_over_tile();
      continue;
    }
    Sums<S> sums[S::kSlabs] = {};
    if (S::kSlabs == 2 && rows_below > S::kSlabStep) {
      consumer.template multiply<S::kSlabs>(sums);
    } else {
      consumer.template multiply<1>(sums);
    }
    if (strip_row < tile.rows)
      store_results<S>(shared.staging[warp], sums, tile, strip_row, out_map, problem);
  }
  wait_tma_store_reads();
}

template <class S>
CUKILN_DEVICE void run_roles(const OperandMaps& maps, const TensorMap& out_map, const Problem& problem) {
  constexpr int kOperandWarp = S::kConsumerWarps;
  constexpr int kScaleWarp = kOperandWarp + 1;
  constexpr int kProducerWarps = S::kScaled ? 2 : 1;
  constexpr int kConsumerRegisters = S::kScaled ? 232 : 216;
  constexpr int kProducerRegisters = S::kScaled ? 40 : 72;
  static_assert(sizeof(Shared<S>) <= kSm90SharedBytes);
  auto& shared = dynamic_shared<Shared<S>>();
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);

  if (warp == kOperandWarp && elect_one_lane()) {
    prefetch_tensor_map(maps.b);
    if constexpr (S::kGated) prefetch_tensor_map(maps.up);
    prefetch_tensor_map(maps.a);
    prefetch_tensor_map(out_map);
  }
  if (S::kScaled && threadIdx.x < Shared<S>::kChunks) {
    shared.chunks[threadIdx.x].read.init(S::kConsumerWarps * kWarpSize);
  }
  if (threadIdx.x < Shared<S>::kStages) {
    shared.full[threadIdx.x].init(kProducerWarps);
    shared.empty[threadIdx.x].init(S::kConsumerWarps * S::kCluster);
    fence_async_proxy();
  }
  S::kCluster > 1 ? share_barriers_with_cluster() : __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();

  if (warp >= S::kConsumerWarps) {
    if constexpr (S::kConsumers > 1) shrink_registers<kProducerRegisters>();
    if (warp == kOperandWarp) load_operands<S>(shared, maps, problem);
    if constexpr (S::kScaled) {
      if (warp == kScaleWarp) load_scales<S>(shared, problem);
    }
  } else {
    // While the first operands are on their way.
    if constexpr (S::kForm != Form::batched) check_index<S::kForm, S::kConsumerWarps * kWarpSize>(problem);
    if constexpr (S::kConsumers > 1) grow_registers<kConsumerRegisters>();
    multiply_tiles<S>(shared, warp, out_map, problem);
  }
}

}  // namespace cukiln::gemm::sm90

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 1)
    gemm_sm90(const __grid_constant__ cukiln::TensorMap a, const __grid_constant__ cukiln::TensorMap b,
              const __grid_constant__ cukiln::TensorMap up, const __grid_constant__ cukiln::TensorMap out,
              const __grid_constant__ cukiln::gemm::Problem problem) {
  cukiln::gemm::sm90::run_roles<Shape>({a, b, up}, out, problem);
}
