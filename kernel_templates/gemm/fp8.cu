// out = a * transpose(b) for e4m3 operands with a scale for each 128 elements along k, in all the grouped
// forms.
//
// One persistent block runs on each SM. A warp streams the operands by TMA through a ring of stages, and
// another streams the scales through a second ring. One to three warpgroups each own slabs of 64 rows of the
// tile. For each block along k they form the slab's product on the tensor cores, and add it, scaled, to sums
// in f32; while one warpgroup scales, another multiplies. The blocks are always added in order, so a row's
// result depends on neither the tiling nor the other rows.
//
// Large tiles are bound by the tensor cores. With few rows the bound is reading b: the tile then loads only
// 16 or 32 rows of a, is narrow enough to give every SM a share of b, and keeps several blocks' products in
// flight.
#include "device/wgmma_e4m3.cuh"
#include "gemm/producers.cuh"
#include "gemm/results.cuh"

namespace cukiln::gemm {

/// Starts the product of one block along k.
template <class S>
CUKILN_DEVICE void start_product(Sums<S>& product, u64 a, u64 b) {
  constexpr int kStepBytes = 32;
  pin(product);
  wgmma_fence();
#pragma unroll
  for (int bytes = 0; bytes < kScaleBlock; bytes += kStepBytes) {
    wgmma_e4m3(product, advance_operand(a, bytes), advance_operand(b, bytes), bytes != 0);
  }
  wgmma_commit();
}

/// What multiplies a lane's two rows in each run of columns.
template <class S>
CUKILN_DEVICE Vector<float, 2 * S::kRuns> factors_of(const typename Shared<S>::Chunk& chunk, int block,
                                                     int strip_row) {
  const int row = (S::kRows < kSlabRows ? strip_row % S::kRows : strip_row) + lane_index() / 4;
  const auto b = chunk.b[block];
  Vector<float, 2 * S::kRuns> factors;
#pragma unroll
  for (int i = 0; i < 2 * S::kRuns; ++i) factors[i] = chunk.a[block][row + i % 2 * 8] * b[i / 2];
  pin(factors);
  return factors;
}

template <class S>
CUKILN_DEVICE void release_stage(Mbarrier& empty) {
  if (lane_index() >= S::kCluster) return;
  S::kCluster > 1 ? empty.arrive_in_block(lane_index()) : empty.arrive();
}

/// Adds the stage's products from number `kAt` on as each is done, and calls `on_read` after the last.
template <class S, int kAt = 0, class OnRead>
CUKILN_DEVICE void add_products(Sums<S>& sums, Sums<S> (&products)[S::kDepth],
                                const Vector<float, 2 * S::kRuns> (&factors)[S::kDepth], OnRead on_read) {
  constexpr int kLater = S::kDepth - 1 - kAt;
  wgmma_wait<kLater>();
  pin(products[kAt]);
  if constexpr (kLater == 0) on_read();
#pragma unroll
  for (int i = 0; i < S::kColumns / 2; ++i) {
    sums[i] = fmaf(products[kAt][i], factors[kAt][2 * i / S::kRunColumns * 2 + i / 2 % 2], sums[i]);
  }
  if constexpr (kLater > 0) add_products<S, kAt + 1>(sums, products, factors, on_read);
}

template <class Out, class S, Form kForm>
CUKILN_DEVICE void multiply(Shared<S>& shared, int warp, const TensorMap& out_map, const Problem& problem) {
  // The warpgroups' slabs interleave, so that they share a tile that is half empty.
  constexpr int kSlabStep = S::kConsumers * kSlabRows;
  const int slab_row = warp / 4 * kSlabRows;
  const int strip_row = warp * kStripRows;
  const u64 first_a = swizzled_operand(shared_address(shared.stages[0].a) + slab_row * kScaleBlock);
  const u64 first_b = swizzled_operand(shared_address(shared.stages[0].b));
  typename Shared<S>::StageRing::Cursor stage;
  typename Shared<S>::ChunkRing::Cursor chunk;
  Sums<S> products[S::kDepth];
#pragma unroll 1
  while (true) {
    shared.chunk_ring.wait_full(chunk);
    const Tile tile = shared.chunks[chunk.slot].tile;
    if (__any_sync(kFullWarp, tile.group == kNoGroup)) break;
    const int rows_below = __shfl_sync(kFullWarp, tile.rows, 0) - slab_row;
    Sums<S> sums[S::kSlabs] = {};
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; block += S::kDepth, stage.advance()) {
      const int in_chunk = block % kChunkBlocks;
      const u32 offset = stage.slot * sizeof shared.stages[0];
      Mbarrier& empty = shared.stage_ring.empty[stage.slot];
      shared.stage_ring.wait_full(stage);
      if (rows_below <= 0) {
        if (in_chunk == 0) shared.chunk_ring.wait_full(chunk);
        __syncwarp();
        release_stage<S>(empty);
      }
#pragma unroll
      for (int slab = 0; slab < S::kSlabs; ++slab) {
        if (rows_below <= slab * kSlabStep) break;
#pragma unroll
        for (int i = 0; i < S::kDepth; ++i) {
          start_product<S>(products[i],
                           advance_operand(first_a, offset + (i * S::kRows + slab * kSlabStep) * kScaleBlock),
                           advance_operand(first_b, offset + i * S::kColumns * kScaleBlock));
        }
        if (slab == 0 && in_chunk == 0) shared.chunk_ring.wait_full(chunk);
        Vector<float, 2 * S::kRuns> factors[S::kDepth];
#pragma unroll
        for (int i = 0; i < S::kDepth; ++i) {
          factors[i] = factors_of<S>(shared.chunks[chunk.slot], in_chunk + i, strip_row + slab * kSlabStep);
        }
        add_products<S>(sums[slab], products, factors, [&] {
          if (slab + 1 == S::kSlabs || rows_below <= (slab + 1) * kSlabStep) release_stage<S>(empty);
        });
      }
      if (in_chunk + S::kDepth == kChunkBlocks || block + S::kDepth == S::kBlocks) {
        shared.chunk_ring.empty[chunk.slot].arrive_as_warp();
        chunk.advance();
      }
    }
    if (strip_row < tile.rows)
      store_results<Out, S, kForm>(shared.staging[warp], sums, tile, strip_row, out_map, problem);
  }
  wait_tma_store_reads();
}

template <class Out, class S, Form kForm>
CUKILN_DEVICE void run_roles(const TensorMap& a_map, const TensorMap& b_map, const TensorMap& out_map,
                             const Problem& problem) {
  constexpr int kOperandWarp = S::kConsumerWarps;
  constexpr int kScaleWarp = kOperandWarp + 1;
  constexpr int kConsumerRegisters = S::kConsumers == 2 ? 232 : 160;
  constexpr int kProducerRegisters = S::kConsumers == 2 ? 40 : 32;
  static_assert(sizeof(Shared<S>) <= kSharedBytes);
  auto& shared = dynamic_shared<Shared<S>>();
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);

  if (warp == kOperandWarp && elect_one_lane()) {
    prefetch_tensor_map(b_map);
    prefetch_tensor_map(a_map);
    prefetch_tensor_map(out_map);
  }
  if (warp == 0) {
    shared.stage_ring.init(1, S::kConsumerWarps * S::kCluster);
    fence_async_proxy();
  }
  if (warp == 1) shared.chunk_ring.init(kChunkFillers, S::kConsumerWarps);
  S::kCluster > 1 ? share_barriers_with_cluster() : __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();

  if (warp >= S::kConsumerWarps) {
    if constexpr (S::kConsumers > 1) shrink_registers<kProducerRegisters>();
    if (warp == kOperandWarp) load_operands<S, kForm>(shared, a_map, b_map, problem);
    if (warp == kScaleWarp) load_scales<S, kForm>(shared, problem);
  } else {
    if constexpr (S::kConsumers > 1) grow_registers<kConsumerRegisters>();
    multiply<Out, S, kForm>(shared, warp, out_map, problem);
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
