// Attention of each request's last few tokens over its pages of a key and value cache.
//
// One block runs on each SM and takes an equal share of all tokens (walk.cuh). Each warp streams tiles of one
// cache head through stages of its own (loader.cuh) and keeps a running softmax (band.cuh), so warps meet
// only at the end of a piece. Blocks that hold part of a request wait for the grid and then merge it together
// (merge.cuh); the others never wait.
//
// Bound by reading the cache, which crosses memory once.
#include <cukiln/device/prefetch.cuh>
#include "attention/paged_decode/loader.cuh"
#include "attention/paged_decode/merge.cuh"

namespace cukiln::attention {

/// The page numbers are needed right after the lengths, so both trips to memory are made at once.
CUKILN_DEVICE void prefetch_page_table(const DecodeProblem& problem) {
  constexpr int kSectorEntries = 8;
  const PageTable& table = problem.table;

  const i64 last_row = table.indptr != nullptr ? 0 : (problem.batch_size - 1) * table.row_stride;
  const int entry = (threadIdx.x * gridDim.x + blockIdx.x) * kSectorEntries;
  if (table.width != 0 && entry < last_row + table.width) prefetch_to_l2(table.pages + entry);
}

template <class S>
CUKILN_DEVICE void decode(const DecodeProblem& problem) {
  prefetch_page_table(problem);
  const Walk<S> first_piece(problem);
  Loader<S> loader(problem, first_piece);

  auto& shared = dynamic_shared<SharedState<S>>();
  bool has_partials = false;
  int stage = S::kStages - 1, stages_filled = 0;
  Walk<S> walk = first_piece;
  for (; !walk.done(); walk.next(problem)) {
    has_partials |= !walk.is_whole_request();

    Band<S> band(problem, walk);
    int round = walk.start;
    do {
#pragma unroll 1
      for (; stages_filled < S::kStages; ++stages_filled) {
        loader.load_next(problem, stage);
        stage = stage + 1 == S::kStages ? 0 : stage + 1;
      }
      --stages_filled;
      wait_async_copies<S::kStages - 1>();
      __syncwarp();
      if (const u32 present = shared.present[warp_index()][stage]) {
        band.attend(problem, shared_address(shared.tiles[warp_index()][stage]),
                    round + S::tile_of_warp(problem), present);
      }
      __syncwarp();
      round += S::round_tokens(problem);
    } while (round < walk.stop);
    merge_warps(problem, walk, band, stage);
    if (walk.is_last()) break;
  }

  // The last block has the least work.
  if (blockIdx.x == gridDim.x - 1) {
#pragma unroll 1
    for (int index = threadIdx.x; index < problem.batch_size; index += S::kThreads) {
      if (Request<S>::is_clamped(problem.table, index)) report(problem.faults, FaultCause::bad_offsets);
    }
  }
  if (!has_partials) {
    if (threadIdx.x == 0) pass_grid_sync();
    return;
  }
  __syncthreads();
  if (threadIdx.x == 0) sync_grid();
  __syncthreads();
  for (Walk<S> piece = first_piece;;) {
    if (!piece.is_whole_request()) merge_pieces(problem, piece);
    if (piece.is_last()) return;
    if (problem.piece_tokens != 0) {
      piece.next(problem);
    } else {
      // Cuts for balance touch only a block's first piece and its last.
      piece = walk;
    }
  }
}

}  // namespace cukiln::attention

template <class Query, class Cache, class Out, int kHeadSize, int kCacheHeads, int kGroup, int kDrafts,
          int kPageSize, bool kSoftCap, int kRowBlocks, int kTileTokens, int kWarps, int kStages,
          bool kEvictFirst, int kSharedBytes>
__global__ void __launch_bounds__(kWarps* cukiln::kWarpSize, 1)
    paged_decode(const __grid_constant__ cukiln::attention::DecodeProblem problem) {
  using namespace cukiln::attention;
  using S = Shape<Query, Cache, Out, kHeadSize, kCacheHeads, kGroup, kDrafts, kPageSize, kSoftCap, kRowBlocks,
                  kTileTokens, kWarps, kStages, kEvictFirst>;
  static_assert(sizeof(SharedState<S>) <= kSharedBytes);
  decode<S>(problem);
}
