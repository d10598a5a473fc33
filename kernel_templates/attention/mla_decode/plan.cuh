// Divides the work. Every block derives the same division from the lengths, so there is no planning step.
//
// A request is counted in units: tiles, or pieces of a fixed length, after a few that stand for its queries
// and results. All units are lined up, and each row of the grid takes an equal run, its share. The part of a
// request that a block takes at once is a piece.
#pragma once

#include <cukiln/device/faults.cuh>
#include <cukiln/device/reduce.cuh>
#include "attention/mla_decode/results.cuh"

namespace cukiln::attention::mla {

struct Piece {
  int request, length;
  /// Its tokens.
  int start, stop;
  /// Negative if it is the whole request.
  int slot;
};

/// A whole warp calls each function.
class Share {
 public:
  CUKILN_DEVICE Share(const Problem& problem, int tile_tokens)
      : unit_tokens_(problem.piece_tokens != 0 ? problem.piece_tokens : tile_tokens) {
    u32 mine = 0;
#pragma unroll 4
    for (int request = lane_index(); request < problem.batch_size; request += kWarpSize)
      mine += cost_of(problem, request);
    const u32 all = __reduce_add_sync(kFullWarp, mine);
    share_units_ = ceil_div(all, gridDim.y);
    unit_ = blockIdx.y * share_units_;
    end_ = min(unit_ + share_units_, all);
    if (unit_ < end_) find_request(problem);

    if (!keeps_books(problem)) return;
    if (blockIdx.y == 0) *problem.slots_used = problem.piece_tokens != 0 ? all : 2 * gridDim.y;
    if (problem.piece_tokens == 0)
      problem.splits[2 * blockIdx.y] = problem.splits[2 * blockIdx.y + 1] = Split{};
  }

  /// False at the share's end.
  CUKILN_DEVICE bool take(const Problem& problem, Piece& piece) {
    const u32 first = request_unit_ + problem.request_cost, from = max(unit_, first);
    if (from >= end_) return false;
    if (__ldg(problem.seq_lens + request_) > problem.capacity)
      report(problem.faults, FaultCause::bad_offsets);
    const u32 length = length_of(problem, request_), stop = first + units_of(length);

    Split split{request_, int(stop - first), int(from - first), int(first)};
    unit_ = from + 1;
    if (problem.piece_tokens == 0) {
      const int first_share = first / share_units_, last_share = (stop - 1) / share_units_;
      split = {request_, last_share - first_share + 1, int(blockIdx.y) - first_share, 2 * first_share};
      unit_ = min(stop, end_);
    }
    const int slot = slot_of(problem, split, split.piece);
    if (keeps_books(problem)) problem.splits[slot] = split;
    piece = {request_, int(length), int((from - first) * unit_tokens_),
             int(min((unit_ - first) * unit_tokens_, length)), split.pieces > 1 ? slot : -1};
    if (unit_ == stop) ++request_, request_unit_ = stop;
    return true;
  }

 private:
  /// One thread of each share tells the merge what was cut.
  static CUKILN_DEVICE bool keeps_books(const Problem& problem) {
    return problem.splits != nullptr && blockIdx.x == 0 && lane_index() == 0;
  }

  static CUKILN_DEVICE int length_of(const Problem& problem, int request) {
    return min(max(__ldg(problem.seq_lens + request), 0), problem.capacity);
  }
  /// An empty request has one, in which its zeros are written.
  CUKILN_DEVICE u32 units_of(int length) const { return max(length - 1, 0) / unit_tokens_ + 1; }
  CUKILN_DEVICE u32 cost_of(const Problem& problem, int request) const {
    return problem.request_cost + units_of(length_of(problem, request));
  }

  CUKILN_DEVICE void find_request(const Problem& problem) {
    for (; request_ < problem.batch_size; request_ += kWarpSize) {
      const int request = request_ + lane_index();
      u32 through = request < problem.batch_size ? cost_of(problem, request) : 0;
#pragma unroll
      for (int distance = 1; distance < kWarpSize; distance *= 2) {
        const u32 below = __shfl_up_sync(kFullWarp, through, distance);
        if (lane_index() >= distance) through += below;
      }
      const int passed = __popc(__ballot_sync(kFullWarp, request_unit_ + through <= unit_));
      if (passed != 0) request_unit_ += __shfl_sync(kFullWarp, through, passed - 1);
      if (passed == kWarpSize) continue;
      request_ += passed;
      return;
    }
  }

  u32 unit_tokens_, share_units_, unit_, end_;
  int request_ = 0;
  /// The first of the request's units.
  u32 request_unit_ = 0;
};

}  // namespace cukiln::attention::mla
