// Routes that ignore the logits, for testing a cluster under an even load.
#pragma once

#include <cukiln/device/reduce.cuh>

#include "moe/ids.cuh"

namespace cukiln::moe {

/// The first two words of Philox4x32-10 at the start of a subsequence, as cuRAND numbers them.
CUKILN_DEVICE uint2 philox(u64 subsequence, uint2 key) {
  uint4 counter{0, 0, u32(subsequence), u32(subsequence >> 32)};
#pragma unroll
  for (int round = 0; round < 10; ++round, key.x += 0x9E3779B9, key.y += 0xBB67AE85) {
    const u64 first = u64{0xD2511F53} * counter.x, second = u64{0xCD9E8D57} * counter.z;
    counter = {u32(second >> 32) ^ counter.y ^ key.x, u32(second), u32(first >> 32) ^ counter.w ^ key.y,
               u32(first)};
  }
  return {counter.x, counter.y};
}

/// A warp gives a token distinct physical experts and uniform weights. Returns the id of slot `lane`.
template <int kLogical, int kReplicas, int kSlots>
CUKILN_DEVICE int route_at_random(const GateArguments& arguments, i64 token) {
  const int lane = lane_index();
  int physical = kLogical;
  if constexpr (kReplicas != 0) {
    int own = 0;
    for (int expert = lane; expert < kLogical; expert += kWarpSize)
      own += min(max(arguments.logical_count[expert], 1), kReplicas);
    physical = __reduce_add_sync(kFullWarp, own);
  }
  const uint2 draws = philox(token * kWarpSize + lane, {u32(arguments.ep_rank), arguments.seed});
  // Each slot draws a rank among the ids that are left. From the last slot back, ranks become ids.
  const int rank = draws.y % u32(max(physical - lane, 1));
  int id = rank;
#pragma unroll
  for (int earlier = kSlots - 2; earlier >= 0; --earlier)
    id += (__shfl_sync(kFullWarp, rank, earlier) <= id) & (earlier < lane);
  if (lane >= kSlots) return -1;
  arguments.topk_idx[token * kSlots + lane] = id;
  arguments.topk_weights[token * kSlots + lane] = __fmaf_rn(float(draws.x), 0x1p-32f, 0x1p-33f);
  return id;
}

}  // namespace cukiln::moe
