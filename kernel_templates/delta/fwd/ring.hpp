// The size of a block of `delta_chunks`, as `Config` and `Shared` in stage.cuh work it out.
#pragma once

#include <algorithm>

#include "common/describing.hpp"
#include "delta/arguments.cuh"

namespace cukiln::delta {

struct Ring {
  i64 blocks, stage_bytes, stages, prepare_warps;

  /// With the state warps, the loader and the storing warp, six preparing warps fill whole warpgroups. They
  /// need as many stages, and a few more to load, compute and store. A pair with exact keys has so little to
  /// prepare that four hold up its chain less.
  static Ring within(i64 shared_bytes, i64 tile_bytes, i64 blocks, bool has_exact_keys) {
    // Exact keys need no tiles of their own to write the state.
    const i64 stage_bytes = (has_exact_keys ? 3 : 5) * tile_bytes + kStageNoteBytes;
    const i64 stages = std::min<i64>((shared_bytes - kBlockNoteBytes) / stage_bytes, 16);
    return {blocks, stage_bytes, stages, stages >= 10 && !(blocks == 2 && has_exact_keys) ? 6 : 4};
  }

  i64 threads(i64 head_size) const {
    return round_up(head_size / blocks / 16 + prepare_warps + 2, 4) * kWarp;
  }
  i64 shared_bytes() const { return stages * stage_bytes + kBlockNoteBytes; }
};

}  // namespace cukiln::delta
