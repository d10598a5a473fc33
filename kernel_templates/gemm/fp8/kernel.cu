// out = a * transpose(b) for e4m3 operands with a scale for each 128 elements along k, in all the grouped
// forms.
//
// One persistent block runs on each SM. A warp streams the operands by TMA through a ring of stages, and
// another streams the scales beside them. One or two warpgroups each own slabs of 64 rows of the tile. For
// each block along k they form the slab's product on the tensor cores, and add it, scaled, to sums in f32;
// while one warpgroup scales, the other multiplies. The blocks are always added in order, so a row's result
// depends on neither the tiling nor the other rows.
//
// Large tiles are bound by the tensor cores. With few rows the bound is reading b: the tile then loads only
// 16 or 32 rows of a, is narrow enough to give every SM a share of b, and keeps several blocks' products in
// flight.
//
//   Barrier  For      Signalled by                        Awaited by      Meaning
//   full     a stage  TMA, and the warp of the scales     multipliers     operands and scales have arrived
//   empty    a stage  multipliers of the whole cluster    both streamers  the stage can be overwritten
//   read     a chunk  multipliers                         scales' warp    its scales can be overwritten
#include "gemm/fp8/check_index.cuh"
#include "gemm/fp8/consumer.cuh"
#include "gemm/fp8/producers.cuh"
#include "gemm/fp8/results.cuh"

namespace cukiln::gemm {

template <class Out, class S, Form kForm>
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
    if (strip_row < tile.rows) {
      store_results<Out, S, kForm>(shared.staging[warp], sums, tile, strip_row, out_map, problem);
    }
  }
  wait_tma_store_reads();
}

template <class Out, class S, Form kForm>
CUKILN_DEVICE void run_roles(const TensorMap& a_map, const TensorMap& b_map, const TensorMap& out_map,
                             const Problem& problem) {
  constexpr int kOperandWarp = S::kConsumerWarps;
  constexpr int kScaleWarp = kOperandWarp + 1;
  constexpr int kProducerWarps = 2;
  constexpr int kConsumerRegisters = 232;
  constexpr int kProducerRegisters = 40;
  static_assert(sizeof(Shared<S>) <= kSharedBytes);
  auto& shared = dynamic_shared<Shared<S>>();
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);

  if (warp == kOperandWarp && elect_one_lane()) {
    prefetch_tensor_map(b_map);
    prefetch_tensor_map(a_map);
    prefetch_tensor_map(out_map);
  }
  if (threadIdx.x < Shared<S>::kChunks) shared.chunks[threadIdx.x].read.init(S::kConsumerWarps * kWarpSize);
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
    if (warp == kOperandWarp) load_operands<S, kForm>(shared, a_map, b_map, problem);
    if (warp == kScaleWarp) load_scales<S, kForm>(shared, problem);
  } else {
    // While the first operands are on their way.
    if constexpr (kForm != Form::batched) check_index<kForm, S::kConsumerWarps * kWarpSize>(problem);
    if constexpr (S::kConsumers > 1) grow_registers<kConsumerRegisters>();
    multiply_tiles<Out, S, kForm>(shared, warp, out_map, problem);
  }
}

}  // namespace cukiln::gemm

/// `kShape` are the arguments of Shape.
template <class Out, int kForm, int... kShape>
__global__ void __launch_bounds__(cukiln::gemm::Shape<kShape...>::kThreads, 1)
    gemm_fp8(const __grid_constant__ cukiln::TensorMap a, const __grid_constant__ cukiln::TensorMap b,
             const __grid_constant__ cukiln::TensorMap out,
             const __grid_constant__ cukiln::gemm::Problem problem) {
  using namespace cukiln::gemm;
  run_roles<Out, Shape<kShape...>, static_cast<Form>(kForm)>(a, b, out, problem);
}
