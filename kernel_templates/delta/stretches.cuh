// What the scans of training leave for each stretch of 64 tokens and each head, in the dtype of q.
//
// The forward scan leaves the state before the stretch, and then its tokens' residuals v - S k. The reverse
// scan leaves the gradient of the state after it. Both lie as the state warps hold them, so that no warp
// transposes anything on the chain.
#pragma once

#include "delta/problem.cuh"
#include "delta/tile.cuh"

namespace cukiln::delta {

/// The place of a sequence's first stretch. Packed sequences leave gaps, so that no sum over them is needed.
CUKILN_DEVICE i64 first_stretch_of(const Problem& problem, int sequence, const Span& span) {
  if (problem.offsets.data != nullptr) return i64{span.begin / kStretchTokens} + sequence;
  return i64{sequence} * ceil_div(problem.tokens, kStretchTokens);
}

template <int kHead, bool kHasResiduals>
struct StretchRecord {
  static constexpr int kSteps = kHead / 16;

  /// By 16 key channels, then by 16 value channels. Rows are values.
  Blocks state[kSteps][kSteps][kWarpSize];
};

/// 16 value channels by a chunk's tokens, as four 8x8 blocks.
struct ResidualTile {
  u32 pairs[4][kWarpSize];

  CUKILN_DEVICE void set(const Blocks& blocks) {
    u32* const own = pairs[0] + fresh_lane_index();
#pragma unroll
    for (int block = 0; block < 4; ++block)
      store_global(own + block * kWarpSize, Vector<u32, 1>{blocks[block]});
  }
  template <class T>
  CUKILN_DEVICE T& at(int value, int token) {
    return reinterpret_cast<T*>(pairs[token / 8 * 2 + value / 8])[value % 8 * 8 + token % 8];
  }
};

template <int kHead>
struct StretchRecord<kHead, true> : StretchRecord<kHead, false> {
  /// Chunks past a sequence's end are not written. Within its last chunk, missing tokens are zero.
  ResidualTile residuals[kStretchTokens / kChunkTokens][kHead / 16];
};

}  // namespace cukiln::delta
