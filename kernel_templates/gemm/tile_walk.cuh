// The tiles of one block, in order. Clusters take turns through the tiles of all groups, and the row counts
// are read on the device, so that one launch serves any grouping. Whatever the index holds, tiles stay inside
// the tensors.
#pragma once

#include <cukiln/device/prefetch.cuh>
#include "gemm/tiles.cuh"

namespace cukiln::gemm {

/// Used by a whole warp. Each lane looks after one of the next 32 segments: runs of rows with the same group.
template <class S>
class TileWalk {
 public:
  CUKILN_DEVICE explicit TileWalk(const Problem& problem) : problem_(problem) {
    if (kForm != Form::batched && kForm != Form::row_groups && lane_index() * kWarpSize < problem.groups)
      prefetch_to_l1(problem.index + lane_index() * kWarpSize);
  }

  /// A tile of `kNoGroup` after the last.
  CUKILN_DEVICE Tile next() {
    const u32 turn = turn_;
    turn_ += gridDim.x / S::kCluster;
    if constexpr (kForm == Form::batched) {
      const u32 each = turns_of(problem_.rows);
      const int group = turn < each ? 0 : turn / each;
      if (group >= problem_.groups) return {kNoGroup};
      return tile_of({group, 0, problem_.rows}, turn - group * each);
    } else {
      const int segments =
          kForm == Form::row_groups ? ceil_div(problem_.rows, kRowGroupStep) : problem_.groups;
      while (turn >= from_lane(turns_through_, kWarpSize - 1)) {
        if constexpr (kForm != Form::row_groups) pass_over_groups(turn);
        if (segments_read_ >= segments) return {kNoGroup};
        read_segments(segments);
      }
      const int lane = __ffs(__ballot_sync(kFullWarp, turn < turns_through_)) - 1;
      const Segment found{from_lane(mine_.group, lane), from_lane(mine_.row, lane),
                          from_lane(mine_.rows, lane)};
      return tile_of(found, turn - (from_lane(turns_through_, lane) - turns_of(found.rows)));
    }
  }

  /// Takes this turn next, in place of its own. Turns must rise.
  CUKILN_DEVICE void go_to(u32 turn) { turn_ = turn; }

  /// Whether the other block of the pair needs the same part of b as the latest tile.
  CUKILN_DEVICE bool shares_b() const { return S::kBlocksPerB > 1 && !is_in_odd_row_; }

 private:
  static constexpr Form kForm = S::kForm;
  static constexpr int kTurnRows = S::kRows * S::kBlocksPerB;
  static constexpr int kTurnColumns = S::kOutColumns * S::kBlocksPerA;
  static constexpr u32 kTurnsAcross = ceil_div(S::kN, kTurnColumns);

  struct Segment {
    int group;
    int row;
    int rows;
  };

  template <class T>
  CUKILN_DEVICE static T from_lane(T value, int lane) {
    return __shfl_sync(kFullWarp, value, lane);
  }

  /// Where a pair shares b, it takes two tiles of one column. An odd last row of tiles would leave one block
  /// idle, so there the pair takes neighbouring columns instead.
  CUKILN_DEVICE static u32 turns_down(u32 rows) { return ceil_div(rows, S::kRows) / S::kBlocksPerB; }
  CUKILN_DEVICE static bool has_odd_row(u32 rows) { return ceil_div(rows, S::kRows) % S::kBlocksPerB != 0; }
  CUKILN_DEVICE static u32 turns_of(int rows) {
    return turns_down(rows) * kTurnsAcross + (has_odd_row(rows) ? ceil_div(kTurnsAcross, 2) : 0);
  }

  CUKILN_DEVICE Tile tile_of(Segment segment, u32 turn) {
    const u32 down = turns_down(segment.rows);
    // The last band takes in a thin remainder, which would read all of b for little work.
    const int shift = problem_.band_shift;
    const u32 last_band = max((down + (1 << shift >> 1)) >> shift, 1) - 1;
    const u32 band = min(turn / kTurnsAcross >> shift, last_band);
    const u32 band_top = band << shift;
    u32 in_band = turn - band_top * kTurnsAcross;
    const u32 height = band == last_band ? down - band_top : 1 << shift;
    const int block = blockIdx.x % S::kBlocksPerB;
    is_in_odd_row_ = false;
    if (band == last_band && has_odd_row(segment.rows)) {
      // Each of its turns leads those of its two columns, so that b is read from memory once.
      const u32 two_columns = in_band / (2 * height + 1);
      is_in_odd_row_ = in_band == two_columns * (2 * height + 1);
      if (is_in_odd_row_) {
        const int row = down * kTurnRows;
        const int column = (2 * two_columns + block) * S::kOutColumns;
        return {segment.group, segment.row + row, column < S::kN ? segment.rows - row : 0, column};
      }
      in_band -= two_columns + 1;
    }
    const int row = (band_top + in_band % height) * kTurnRows + block * S::kRows;
    const int column = in_band / height * kTurnColumns + blockIdx.x % S::kBlocksPerA * S::kOutColumns;
    return {segment.group, segment.row + row, min(S::kRows, segment.rows - row), column};
  }

  CUKILN_DEVICE int row_at(int position) const {
    return max(0, min(problem_.index[position], problem_.rows));
  }

  CUKILN_DEVICE Segment segment_of_group(int group) const {
    if constexpr (kForm == Form::masked) return {group, 0, row_at(group)};
    const int before = row_at(kForm == Form::indptr ? group : max(group - 1, 0));
    const int start = kForm == Form::indptr ? before
                      : group > 0           ? round_up(u32(before), u32(problem_.group_alignment))
                                            : 0;
    return {group, start, max(0, row_at(group + (kForm == Form::indptr)) - start)};
  }

  /// Each lane reads one step of rows. The first lane of a run with the same group takes the whole run.
  CUKILN_DEVICE void read_runs() {
    const int row = (segments_read_ + lane_index()) * kRowGroupStep;
    const int group = row < problem_.rows ? problem_.index[row] : kNoGroup;
    const bool both_slabs = row + kSlabRows < problem_.rows && problem_.index[row + kSlabRows] == group;
    const int end = min(row + (both_slabs ? kRowGroupStep : kSlabRows), problem_.rows);
    const bool is_first = (__shfl_up_sync(kFullWarp, group, 1) != group) | (lane_index() == 0);
    const u32 firsts = __ballot_sync(kFullWarp, is_first);
    const u32 later_firsts = firsts >> lane_index() >> 1;
    const int run_end =
        from_lane(end, later_firsts == 0 ? kWarpSize - 1 : lane_index() + __ffs(later_firsts) - 1);
    // The last run may go on, so it is left for the next read unless it fills this one.
    const int steps = firsts == 1 ? kWarpSize : kWarpSize - 1 - __clz(firsts);
    const bool is_taken = is_first && lane_index() < steps && group >= 0 && group < problem_.groups;
    mine_ = {group, row, is_taken ? run_end - row : 0};
    segments_read_ += steps;
  }

  /// Leaves out each 32 groups that end before `turn`, a few at a time: with hundreds of groups, most of them
  /// empty, reading one lot after another would take longer than the product.
  CUKILN_DEVICE void pass_over_groups(u32 turn) {
    constexpr int kLots = 4;
    u32 passed = from_lane(turns_through_, kWarpSize - 1);
    bool is_found = false;
    while (!is_found && segments_read_ + kWarpSize < problem_.groups) {
      u32 turns[kLots];
#pragma unroll
      for (int lot = 0; lot < kLots; ++lot) {
        const int group = segments_read_ + lot * kWarpSize + lane_index();
        const int rows = segment_of_group(min(group, problem_.groups - 1)).rows;
        turns[lot] = __reduce_add_sync(kFullWarp, group < problem_.groups ? turns_of(rows) : 0);
      }
#pragma unroll
      for (int lot = 0; lot < kLots; ++lot) {
        is_found |= turn < passed + turns[lot];
        if (!is_found) passed += turns[lot], segments_read_ += kWarpSize;
      }
    }
    turns_through_ = passed;
  }

  CUKILN_DEVICE void read_segments(int segments) {
    if constexpr (kForm == Form::row_groups) {
      read_runs();
    } else {
      const int group = segments_read_ + lane_index();
      mine_ = group < segments ? segment_of_group(group) : Segment{};
      segments_read_ += kWarpSize;
    }
    u32 turns = turns_of(mine_.rows);
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const u32 before = __shfl_up_sync(kFullWarp, turns, distance);
      if (lane_index() >= distance) turns += before;
    }
    turns_through_ = from_lane(turns_through_, kWarpSize - 1) + turns;
  }

  const Problem& problem_;
  u32 turn_ = blockIdx.x / S::kCluster;
  int segments_read_ = 0;
  bool is_in_odd_row_ = false;
  Segment mine_{};
  /// The turns of this lane's segment and of all before it.
  u32 turns_through_ = 0;
};

}  // namespace cukiln::gemm
