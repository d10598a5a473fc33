// Notices runs of tokens whose keys repeat exactly, which the loader then passes on one token at a time.
//
// A chunk rounds each decayed key differently, so the copy that reads the state is not quite the one that
// wrote it. With a few repeated keys under a slow gate, that noise adds up. A chunk of one token has no decay
// inside, so its key is exact. Either choice computes the same recurrence.
#pragma once

#include "kda/problem.cuh"

namespace cukiln::kda {

/// The first eight channels of up to 32 keys, one for each lane.
struct KeySamples {
  static constexpr int kWindow = kWarpSize;

  Vector<u32, 4> bits;

  /// Starts the loads, and does not wait for them.
  static CUKILN_DEVICE KeySamples from(const Problem& problem, int batch, int token, int end, int key_head) {
    if (!problem.guards_repeats || lane_index() >= end - token) return {};
    return {load<4>(
        reinterpret_cast<const u32*>(row_of<bf16>(problem.k, batch, token + lane_index(), key_head)))};
  }

  /// Whether at most a quarter of the keys are new. Zeros tell nothing, so they count as new.
  CUKILN_DEVICE bool repeat(int tokens) const {
    constexpr u32 kMix = 0x9E3779B1;
    const u32 hash = ((bits[0] * kMix + bits[1]) * kMix + bits[2]) * kMix + bits[3];
    const u32 twins = __match_any_sync(kFullWarp, hash);
    const bool has_earlier_twin = hash != 0 && __ffs(twins) - 1 < lane_index();
    return tokens > 0 && 4 * __popc(__ballot_sync(kFullWarp, has_earlier_twin)) >= 3 * tokens;
  }
};

}  // namespace cukiln::kda
