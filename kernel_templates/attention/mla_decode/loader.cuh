// The warp that plans the block's share, and copies its tiles from the pages to the stages.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include <cukiln/device/prefetch.cuh>
#include <cukiln/device/tma.cuh>
#include "attention/mla_decode/plan.cuh"
#include "attention/mla_decode/shape.cuh"

namespace cukiln::attention::mla {

/// The first lanes each look after one chunk of a tile.
struct Chunk {
  int page, first_in_page, present;
};

template <class S>
CUKILN_DEVICE Chunk find_chunk(const Problem& problem, const Piece& piece, int tile_start) {
  const u32 token = tile_start + lane_index() * kChunkTokens;
  if (lane_index() >= S::kChunks || token >= piece.stop) return {};
  const int page =
      __ldg(problem.block_tables + piece.request * problem.table_stride + token / problem.page_size);
  if (page >= problem.num_pages) report(problem.faults, FaultCause::bad_page);
  if (u32(page) >= u32(problem.num_pages)) return {};
  return {page, int(token % problem.page_size), min(piece.stop - int(token), kChunkTokens)};
}

/// The map's axes are page, group, panel, token in the group and channel in the panel.
template <class S>
CUKILN_DEVICE void copy_by_tma(const TensorMap& map, const Chunk& chunk, u32 stage, Mbarrier& loaded) {
  const int chunks = __popc(__ballot_sync(kFullWarp, chunk.present != 0));
  if (lane_index() == 0) loaded.arrive_expecting(chunks * S::kChunkBytes);
  __syncwarp();
  // The blocks of a cluster take turns, and each copy reaches them all.
  if (chunk.present == 0 || lane_index() % S::kClusterBlocks != blockIdx.x % S::kClusterBlocks) return;
#define CUKILN_COPY_CHUNK(multicast, mask)                                                             \
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes" multicast \
               ".L2::cache_hint [%0], [%1, {%3, %3, %3, %4, %5}], [%2], " mask                         \
               "%6;" ::"r"(stage + lane_index() * S::kChunkBytes),                                     \
               "l"(&map), "r"(shared_address(&loaded)), "r"(0), "r"(chunk.first_in_page / kGroupRows), \
               "r"(chunk.page), "l"(u64(S::kEvictFirst ? Eviction::first : Eviction::normal)),         \
               "h"(u16{(1 << S::kClusterBlocks) - 1})                                                  \
               : "memory")
  if constexpr (S::kClusterBlocks == 1) {
    CUKILN_COPY_CHUNK("", "");
  } else {
    CUKILN_COPY_CHUNK(".multicast::cluster", "%7, ");
  }
#undef CUKILN_COPY_CHUNK
}

template <class S>
CUKILN_DEVICE void copy_by_lanes(const Problem& problem, const Chunk& chunk, u32 stage, Mbarrier& loaded) {
  using Layout = typename S::TileLayout;
  const i64 own_offset = chunk.page * problem.page_stride + chunk.first_in_page * problem.token_stride;
  const int piece = lane_index() % Layout::kRowPieces;
#pragma unroll
  for (int index = 0; index < S::kChunks; ++index) {
    const char* const source = problem.cache + __shfl_sync(kFullWarp, own_offset, index) + piece * 16;
    const int present = __shfl_sync(kFullWarp, chunk.present, index);
    for (int token = lane_index() / Layout::kRowPieces; token < present;
         token += kWarpSize / Layout::kRowPieces) {
#pragma unroll
      for (int panel = 0; panel < S::kChannels / kPanelChannels; ++panel) {
        copy_async_16(stage + Layout::offset(index * kChunkTokens + token, panel, piece),
                      source + token * problem.token_stride + panel * Layout::kRowBytes);
      }
    }
  }
  loaded.arrive_after_async_copies();
}

template <class S>
CUKILN_DEVICE void prefetch_queries(const Problem& problem, int request) {
  const int stop = min(S::first_row() + S::kBandRows, rows_of(problem));
  for (int row = S::first_row() + lane_index(); row < stop; row += kWarpSize) {
    const auto* const query = row_in<const typename S::Query>(problem, problem.q, request, row);
#pragma unroll
    for (int channel = 0; channel < S::kChannels; channel += kPanelChannels) prefetch_to_l2(query + channel);
  }
}

template <class S>
CUKILN_DEVICE void load_tiles(const Problem& problem, const TensorMap& map) {
  auto& shared = shared_of<S>();
  u32 turn = 0;
  const auto announce = [&](const Tile& tile) {
    if (turn >= S::kStages) shared.released.wait(turn - S::kStages);
    if (lane_index() == 0) shared.tiles[turn % S::kStages] = tile, shared.announced[turn].arrive();
  };

  Share share(problem, S::kTileTokens);
  for (Piece piece; share.take(problem, piece);) {
    prefetch_queries<S>(problem, piece.request);
    int start = piece.start;
    do {
      const Chunk chunk = find_chunk<S>(problem, piece, start);
      Tile tile{piece.request, piece.slot, piece.length - start, start == piece.start,
                start + S::kTileTokens >= piece.stop};
      tile.is_ragged = problem.causal && tile.tokens_left - (problem.drafts - 1) < S::kTileTokens;
#pragma unroll
      for (int index = 0; index < S::kChunks; ++index) {
        tile.present[index] = __shfl_sync(kFullWarp, chunk.present, index);
        tile.is_ragged |= tile.present[index] != kChunkTokens;
      }
      announce(tile);
      const u32 stage = shared_address(shared.stages[turn % S::kStages]);
      if constexpr (S::kHopper) {
        copy_by_tma<S>(map, chunk, stage, shared.loaded[turn]);
      } else {
        copy_by_lanes<S>(problem, chunk, stage, shared.loaded[turn]);
      }
      ++turn;
      start += S::kTileTokens;
    } while (start < piece.stop);
  }
  announce({.request = -1});
  if constexpr (!S::kHopper) commit_async_copies(), wait_async_copies();
}

}  // namespace cukiln::attention::mla
