// Divides the work among the blocks. Every block derives the same division from the lengths, so there is no
// planning step.
//
// A request is counted in units: rounds, or pieces of a fixed length. All units are lined up by team, then by
// request, and each block takes an equal run. The part of a request that a block takes at once is a piece.
#pragma once

#include <cukiln/device/faults.cuh>
#include <cukiln/device/shared_memory.cuh>
#include "attention/paged_decode/shape.cuh"

namespace cukiln::attention {

/// Whatever the tables hold, this names only entries that exist.
template <class S>
struct Request {
  Request() = default;
  CUKILN_DEVICE Request(const DecodeProblem& problem, int index) {
    const PageTable& table = problem.table;
    const int stated = max(__ldg(table.lengths + index), 0);
    i64 tokens;
    if (table.indptr != nullptr) {
      const int first = min(max(__ldg(table.indptr + index), 0), table.width);
      const int count = min(max(__ldg(table.indptr + index + 1), first), table.width) - first;
      pages = table.pages + first;
      tokens = count == 0 ? 0 : i64{count - 1} * S::kPageSize + min(stated, S::kPageSize);
    } else {
      pages = table.pages + index * table.row_stride;
      tokens = min(i64{stated}, i64{table.width} * S::kPageSize);
    }
    length = min(tokens, i64{kMaxLength});
    first_seen = max(length - S::kDrafts - problem.window_left, 0);
  }

  /// Whether the constructor had to clamp what the tables state.
  static CUKILN_DEVICE bool is_clamped(const PageTable& table, int index) {
    const int stated = __ldg(table.lengths + index);
    if (table.indptr == nullptr) return stated > min(i64{table.width} * S::kPageSize, i64{kMaxLength});
    const int first = __ldg(table.indptr + index), stop = __ldg(table.indptr + index + 1);
    return are_bad_offsets(first, stop, table.width) || (stop > max(first, 0) && stated > S::kPageSize);
  }

  /// An empty request has one, in which its zeros are written.
  CUKILN_DEVICE int units(u32 unit_tokens) const { return max(length - first_seen - 1, 0) / unit_tokens + 1; }

  const int* pages;
  int length, first_seen;
};

/// Steps through this block's pieces.
template <class S>
class Walk {
 public:
  /// All threads of the block call it.
  CUKILN_DEVICE explicit Walk(const DecodeProblem& problem)
      : unit_tokens_(problem.piece_tokens != 0 ? problem.piece_tokens : S::round_tokens(problem)) {
    const int teams = S::kBands >> problem.team_log2;
    Census census = count_units(problem);
    // Only requests that share entries of the page table can outnumber the slots. They are left whole.
    if (problem.piece_tokens != 0 && census.all * teams > problem.partial_slots) {
      unit_tokens_ = kMaxLength;
      census = {census.first_request, census.stop_request, census.first_request, census.stop_request,
                problem.batch_size};
    }
    block_units_ = ceil_div(u64(census.all * teams), gridDim.x);
    unit_ = blockIdx.x * block_units_;
    end_ = min(unit_ + block_units_, census.all * teams);
    if (done()) return;
    team = u64(unit_) / census.all;
    find_request(problem, census, unit_ - team * census.all);
    enter(problem);
  }

  CUKILN_DEVICE bool done() const { return unit_ >= end_; }

  CUKILN_DEVICE bool is_last() const { return unit_ + taken_ >= end_; }
  CUKILN_DEVICE bool is_whole_request() const { return taken_ == units_; }

  CUKILN_DEVICE void next(const DecodeProblem& problem) {
    unit_ += taken_;
    skipped_ += taken_;
    if (done()) return;
    if (skipped_ == units_) {
      skipped_ = 0;
      if (++index == problem.batch_size) index = 0, ++team;
    }
    enter(problem);
  }

  /// The pieces of the current request, and where their partial results lie.
  struct Pieces {
    int count, current;
    i64 first_slot;
    bool fixed;

    /// Cut for balance, a block has two slots: for a request that it continues, and for one that it begins.
    CUKILN_DEVICE i64 slot(int piece) const {
      return fixed ? first_slot + piece : first_slot + 2 * piece + (piece == 0);
    }
  };

  CUKILN_DEVICE Pieces pieces(const DecodeProblem& problem) const {
    const i64 first_unit = unit_ - skipped_;
    if (problem.piece_tokens != 0) return {units_, skipped_, first_unit, true};
    const int first_block = u64(first_unit) / block_units_;
    const int last_block = u64(first_unit + units_ - 1) / block_units_;
    return {last_block - first_block + 1, int(blockIdx.x) - first_block, 2 * first_block, false};
  }

  int team = 0;
  /// Of the request.
  int index = 0;
  Request<S> request{};
  /// The tokens of the piece.
  int start = 0, stop = 0;

 private:
  /// One thread's run of requests, their units, and the units of all requests.
  struct Census {
    int first_request, stop_request;
    i64 first_unit, stop_unit, all;
  };

  CUKILN_DEVICE Census count_units(const DecodeProblem& problem) const {
    const int run = ceil_div(u32(problem.batch_size), S::kThreads);
    const int first = min(int(threadIdx.x) * run, problem.batch_size),
              stop = min(first + run, problem.batch_size);
    i64 mine = 0;
#pragma unroll 1
    for (int i = first; i < stop; ++i) mine += Request<S>(problem, i).units(unit_tokens_);
    i64 through = mine;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const i64 below = __shfl_up_sync(kFullWarp, through, distance);
      if (lane_index() >= distance) through += below;
    }
    auto& warp_units = dynamic_shared<SharedState<S>>().warp_units;
    if (lane_index() == kWarpSize - 1) warp_units[warp_index()] = through;
    __syncthreads();
    i64 all = 0;
#pragma unroll
    for (int warp = 0; warp < S::kWarps; ++warp) {
      if (warp == warp_index()) through += all;
      all += warp_units[warp];
    }
    return {first, stop, through - mine, through, all};
  }

  /// The thread whose run holds the unit tells the others.
  CUKILN_DEVICE void find_request(const DecodeProblem& problem, const Census& census, i64 unit) {
    auto& shared = dynamic_shared<SharedState<S>>();
    if (unit >= census.first_unit && unit < census.stop_unit) {
      int found = census.first_request;
      unit -= census.first_unit;
#pragma unroll 1
      for (; found + 1 < census.stop_request; ++found) {
        const int units = Request<S>(problem, found).units(unit_tokens_);
        if (unit < units) break;
        unit -= units;
      }
      shared.first_request = found;
      shared.units_skipped = unit;
    }
    __syncthreads();
    index = shared.first_request;
    skipped_ = shared.units_skipped;
  }

  CUKILN_DEVICE void enter(const DecodeProblem& problem) {
    request = Request<S>(problem, index);
    units_ = request.units(unit_tokens_);
    taken_ = problem.piece_tokens != 0 ? 1 : min(i64{units_ - skipped_}, end_ - unit_);

    start = request.first_seen + skipped_ * unit_tokens_;
    stop = start + min(taken_ * unit_tokens_, request.length - start);
  }

  int unit_tokens_;
  i64 block_units_, unit_, end_;
  /// Units of the request: in all, before the piece, and in it.
  int units_ = 0, skipped_ = 0, taken_ = 0;
};

}  // namespace cukiln::attention
