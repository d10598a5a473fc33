// Copies one warp's tiles from the pages to its own stages. It runs ahead, also from one piece into the next.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include "attention/paged_decode/walk.cuh"

namespace cukiln::attention {

template <class S>
class Loader {
 public:
  CUKILN_DEVICE Loader(const DecodeProblem& problem, const Walk<S>& walk) : walk_(walk), round_(walk.start) {
    look_ahead(problem);
  }

  /// Starts the next tile, as one group of copies.
  CUKILN_DEVICE void load_next(const DecodeProblem& problem, int stage) {
    if (!walk_.done()) {
      copy_tile(problem, stage);
      round_ += S::round_tokens(problem);
      if (round_ >= walk_.stop) {
        walk_.next(problem);
        round_ = walk_.start;
      }
      look_ahead(problem);
    }
    commit_async_copies();
  }

 private:
  static constexpr int kTokenLanes = S::kTokenBytes / 16;

  /// A lane looks up the page of one token, a round before it is needed. A new piece's queries are sent for.
  CUKILN_DEVICE void look_ahead(const DecodeProblem& problem) {
    if (walk_.done()) return;
    const int token = round_ + S::tile_of_warp(problem) + lane_index();
    const bool wanted = lane_index() < S::kTileTokens && token < walk_.stop;
    page_ = wanted ? __ldg(walk_.request.pages + u32(token) / S::kPageSize) : -1;
    if (round_ != walk_.start) return;
    constexpr int kLineElements = 64, kRowLines = S::kHeadSize / kLineElements;
    const QueryRow<S> row(S::band_of_warp(problem, walk_.team), lane_index() / kRowLines);
    if (row.exists)
      prefetch_to_l1(row.template in<typename S::Query>(problem.q, walk_.index) +
                     lane_index() % kRowLines * kLineElements);
  }

  /// Tokens past the end, or on a page that does not exist, become zeros and are marked absent.
  CUKILN_DEVICE void copy_tile(const DecodeProblem& problem, int stage) const {
    auto& shared = dynamic_shared<SharedState<S>>();
    const u32 present = __ballot_sync(kFullWarp, page_ < u32(problem.table.num_pages));
    if (lane_index() == 0) shared.present[warp_index()][stage] = present;
    if (int(page_) >= problem.table.num_pages) report(problem.faults, FaultCause::bad_page);
    __syncwarp();
    if (present == 0) return;

    const int head = S::band_of_warp(problem, walk_.team) / S::kHeadBands;
    const int piece = lane_index() % kTokenLanes;
    const u32 tile = shared_address(shared.tiles[warp_index()][stage]);
    const auto copy = [&](const PagedCache& cache, u32 destination) {
      const char* const column = cache.data + head * cache.head_stride + piece * 16;
#pragma unroll
      for (int first = 0; first < S::kTileTokens; first += kWarpSize / kTokenLanes) {
        const int token = first + lane_index() / kTokenLanes;
        const u32 page = __shfl_sync(kFullWarp, page_, token);
        const u32 row = u32(round_ + S::tile_of_warp(problem) + token) % S::kPageSize;
        const char* const source = column + page * cache.page_stride + row * cache.token_stride;
        if constexpr (S::kEvictFirst) {
          copy_async_16_once(destination + S::tile_offset(token, piece), source, present >> token & 1);
        } else {
          copy_async_16(destination + S::tile_offset(token, piece), source, present >> token & 1);
        }
      }
    };
    copy(problem.keys, tile);
    copy(problem.values, tile + S::kTileBytes);
  }

  Walk<S> walk_;
  /// The first token of the round.
  int round_;
  u32 page_ = 0;
};

}  // namespace cukiln::attention
