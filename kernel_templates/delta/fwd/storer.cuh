// The warp of `delta_chunks` that stores the outputs and frees the stages.
#pragma once

#include "delta/fwd/pairing.cuh"

namespace cukiln::delta {

/// Plain stores, because TMA cannot stop at the end of a sequence that another follows.
template <class C>
CUKILN_DEVICE void store_outputs(const Problem& problem) {
  constexpr int kPieces = C::kRows / 8;
  constexpr int kRowsAtOnce = kWarpSize / kPieces;
  constexpr int kRuns = C::kSummary ? 0 : kChunkTokens / kRowsAtOnce;
  const int first_row = lane_index() / kPieces;
  const int piece = lane_index() % kPieces;
  Cursor<C> sender;
  for (Turns<C> turns;; turns.advance()) {
    const Cursor<C> cursor = turns.now;
    Stage<C>& stage = cursor.stage();
    cursor.barriers().computed.wait(cursor.phase);
    const ChunkHeader& header = stage.header;
    const int tokens = header.tokens;
    if (tokens < 0) return;
    Vector<u32, 4> runs[larger(kRuns, 1)];
#pragma unroll
    for (int i = 0; i < kRuns; ++i)
      runs[i] = load<4>(stage.template at<u32>(stage.values[0], first_row + i * kRowsAtOnce, 4 * piece));
    u16* out = row_of<u16>(problem.out, header.batch, header.first_token, header.head) +
               first_row * problem.out.token_stride + C::rank() * C::kRows + piece * 8;
    // A copy will overwrite the outputs that ordinary stores have put here.
    if constexpr (kUsesWgmma && !C::kSummary) fence_async_proxy();
    if (!cursor.is_guest()) {
      cursor.barriers().vacated.arrive();
    } else if constexpr (C::kIsPaired) {
      Pairing<C>::release(cursor.barriers(), sender);
      sender.advance();
    }
#pragma unroll
    for (int i = 0; i < kRuns; ++i, out += kRowsAtOnce * problem.out.token_stride) {
      if (first_row + i * kRowsAtOnce < tokens) store_global(reinterpret_cast<u32*>(out), runs[i]);
    }
  }
}

}  // namespace cukiln::delta
