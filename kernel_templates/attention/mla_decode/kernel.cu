// Multi-head latent attention of each request's last few tokens over its pages of the cache.
//
// A request's rows, which are its queries' heads, are taken in bands of up to 64. Each column of the grid
// serves one band, and each row an equal share of all tokens (plan.cuh), a tile at a time. Tokens or channels
// lie along the tensor cores' long side, so few heads waste nothing. merge.cu joins the requests that were
// cut.
//
//   Barrier     Signalled by      Awaited by   Says
//   announced   the loader        scorers      what the stage's next tile is, for fetching its queries
//   loaded      the copies        all others   that the tile is there
//   multiplied  any multipliers   scorers      that its keys' products are there
//   taken       scorers           multipliers  that the products are free
//   weighed     scorers           summers      that its weights are there
//   released    summers, cluster  the loader   that the stage is free
//   summed      summers           scorers      that the weights are free
//
// Bound by reading the cache up to about 96 rows, and by the tensor cores and shared memory beyond.
#include <cukiln/device/cluster.cuh>
#include "attention/mla_decode/loader.cuh"
#include "attention/mla_decode/scorer.cuh"
#include "attention/mla_decode/summer.cuh"

namespace cukiln::attention::mla {

/// In a band of 64 rows a scorer's scores and state take 64, and a summer's sums 128, besides the e4m3 values
/// that it has widened.
template <class S>
struct Registers {
  static constexpr bool kScarce = S::kFp8 && S::kBandRows > 32, kFiveGroups = S::kHasMultipliers;
  static constexpr int kAtLaunch = kFiveGroups ? 96 : 128, kMultiplier = kFiveGroups ? 88 : 0;
  static constexpr int kSummer = kFiveGroups ? 120 : kScarce ? 176 : 160;
  static constexpr int kScorer = kFiveGroups ? 96 : kScarce ? 120 : 136;
  static constexpr int kLoader = (4 + kFiveGroups) * kAtLaunch - 2 * kSummer - kScorer - kMultiplier;

  template <int kCount>
  static CUKILN_DEVICE void keep() {
    if constexpr (S::kHopper && kCount > kAtLaunch) grow_registers<kCount>();
    if constexpr (S::kHopper && kCount < kAtLaunch) shrink_registers<kCount>();
  }
};

/// The page numbers are needed right after the lengths, so both trips to memory are made at once.
CUKILN_DEVICE void prefetch_block_tables(const Problem& problem) {
  constexpr int kSectorEntries = 8;
  const u32 width = problem.capacity / problem.page_size, sectors = ceil_div(width, kSectorEntries);
  const u32 sector = threadIdx.x * gridDim.y + blockIdx.y;
  if (sectors == 0 || sector / sectors >= problem.batch_size) return;
  prefetch_to_l2(problem.block_tables + sector / sectors * problem.table_stride +
                 sector % sectors * kSectorEntries);
}

template <class S>
CUKILN_DEVICE void decode(const Problem& problem, const TensorMap& map) {
  using R = Registers<S>;
  constexpr int kLoaderWarp = kSummerWarps + S::kChunks, kFirstMultiplier = kLoaderWarp + 4;
  auto& shared = shared_of<S>();
  // The shuffle tells the compiler that the whole warp agrees.
  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  let_next_kernel_start();
  if (warp == 0) {
    prefetch_block_tables(problem);
  } else if (warp == 1) {
    if constexpr (S::kHopper) prefetch_tensor_map(map);
    if (lane_index() * kWarpSize < problem.batch_size)
      prefetch_to_l2(problem.seq_lens + lane_index() * kWarpSize);
  } else if (warp == kLoaderWarp) {
    shared.announced.init(1);
    shared.loaded.init(S::kHopper ? 1 : kWarpSize);
    shared.released.init(kSummerWarps * (S::kClusterBlocks > 1 ? S::kClusterBlocks : kWarpSize));
    if (lane_index() == 0) {
      shared.weighed.init(S::kScorerThreads), shared.summed.init(kSummerWarps * kWarpSize);
      if (S::kHasMultipliers) shared.multiplied.init(S::kScorerThreads), shared.taken.init(S::kScorerThreads);
    }
    fence_async_proxy();
  }
  if constexpr (S::kClusterBlocks > 1) {
    share_barriers_with_cluster();
  } else {
    __syncthreads();
  }

  if (warp < kSummerWarps) {
    R::template keep<R::kSummer>();
    sum_tiles<S>(warp);
  } else if (warp < kLoaderWarp) {
    R::template keep<R::kScorer>();
    Scorer<S>(problem, warp - kSummerWarps).run();
  } else if (!S::kHasMultipliers || warp < kFirstMultiplier) {
    R::template keep<R::kLoader>();
    if (warp == kLoaderWarp) load_tiles<S>(problem, map);
  } else if constexpr (S::kHasMultipliers) {
    R::template keep<R::kMultiplier>();
    multiply_tiles<S>(warp - kFirstMultiplier);
  }
  // The other block's summers signal this one to the end.
  if constexpr (S::kClusterBlocks > 1) wait_for_cluster();
}

}  // namespace cukiln::attention::mla

template <class Query, class Cache, int kChannels, int kBandRows, int kTileTokens, int kStages,
          int kClusterBlocks, bool kEvictFirst, int kThreads, int kSharedBytes>
__global__ void __launch_bounds__(kThreads, 1)
    mla_decode(const __grid_constant__ cukiln::attention::mla::Problem problem,
               const __grid_constant__ cukiln::TensorMap map) {
  using namespace cukiln::attention::mla;
  using S = Shape<Query, Cache, kChannels, kBandRows, kTileTokens, kStages, kClusterBlocks, kEvictFirst>;
  static_assert(sizeof(Shared<S>) <= kSharedBytes);
  decode<S>(problem, map);
}
