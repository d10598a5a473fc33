// The two products of a tile. In both the cache is the left operand, and the band's rows are the columns.
//
// On Hopper a 16-bit tile is read by WGMMA where it lies. An e4m3 tile passes through registers to be
// widened, as does every tile on other GPUs.
#pragma once

#include "attention/e4m3_operands.cuh"
#include "attention/mla_decode/narrow_wgmma.cuh"
#include "attention/mla_decode/shape.cuh"

namespace cukiln::attention::mla {

/// Each summer holds 16 channels of this many panels.
constexpr int kSummerPanels = kLatent / 16 / kSummerWarps;

/// Two left operands that follow each other along the reduced axis, as they lie in the cache.
template <class S>
using StoredPair = Vector<Blocks, sizeof(typename S::Cache)>;

/// The chunk's tokens by channels 32 * `pair` and on.
template <class S>
CUKILN_DEVICE StoredPair<S> load_keys(u32 stage, int chunk, int pair) {
  constexpr int kLoads = sizeof(typename S::Cache);
  StoredPair<S> stored;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    stored[i] = load_blocks(stage + S::TileLayout::offset(chunk * kChunkTokens + lane_index() % 16, pair / 2,
                                                          (pair % 2 * kLoads + i) * 2 + lane_index() / 16));
  }
  return stored;
}

/// A quarter of a panel's channels by tokens 32 * `pair` and on.
template <class S>
CUKILN_DEVICE StoredPair<S> load_values(u32 panel, int quarter, int pair) {
  using Layout = typename S::TileLayout;
  const u32 first = panel + pair * 2 * S::kChunkBytes;
  if constexpr (S::kFp8) {
    return {load_blocks<true>(first + Layout::offset(lane_index(), 0, quarter))};
  } else {
    const u32 own = first + Layout::offset(lane_index() / 16 * 8 + lane_index() % 8, 0,
                                           2 * quarter + lane_index() / 8 % 2);
    return {load_blocks<true>(own), load_blocks<true>(own + S::kChunkBytes)};
  }
}

/// `address` is the lane's row of the right operand's first 16 rows, and `step` leads to the next 16.
template <class S>
CUKILN_DEVICE void multiply_by_warp(typename S::Sums& sums, const Blocks& left, u32 address, u32 step) {
#pragma unroll
  for (int i = 0; i < S::kBandRows / 16; ++i) {
    const Blocks right = load_blocks(address + i * step);
    mma_16x8x16<typename S::Operand>(&sums[8 * i], left, right[0], right[1]);
    mma_16x8x16<typename S::Operand>(&sums[8 * i + 4], left, right[2], right[3]);
  }
}

/// Calls `multiply(pair, half, operand)` on each of `fetch(pair)`. Pairs go in batches: while one is
/// multiplied, the next is widened and the one after that fetched.
template <class S, bool kValues, int kPairs, class Fetch, class Multiply>
CUKILN_DEVICE void through_registers(Fetch fetch, Multiply multiply) {
  // The widest band, or a fifth warpgroup, leaves no registers for more.
  constexpr bool kScarce = S::kBandRows == 64 || S::kHasMultipliers;
  constexpr int kBatch = kScarce ? 1 : 2, kAhead = kValues && kScarce ? 0 : kBatch;
  StoredPair<S> stored[kPairs];
#pragma unroll
  for (int i = 0; i < kAhead; ++i) stored[i] = fetch(i);
#pragma unroll
  for (int first = 0; first < kPairs; first += kBatch) {
#pragma unroll
    for (int i = first + kAhead; i < smaller(first + kAhead + kBatch, kPairs); ++i) stored[i] = fetch(i);
    Blocks operands[2 * kBatch];
#pragma unroll
    for (int i = 0; i < 2 * kBatch; ++i) {
      const StoredPair<S>& pair = stored[first + i / 2];
      if constexpr (S::kFp8) {
        operands[i] = widen_operand<kValues>(pair[0][i % 2 * 2], pair[0][i % 2 * 2 + 1]);
      } else {
        operands[i] = pair[i % 2];
      }
      pin(operands[i]);
    }
    if constexpr (S::kHopper) wgmma_fence();
#pragma unroll
    for (int i = 0; i < 2 * kBatch; ++i) multiply(first + i / 2, i % 2, operands[i]);
    if constexpr (S::kHopper) wgmma_commit(), wgmma_wait<1>();
  }
}

/// The products of a chunk's tokens with the queries. All scorers call it, or all multipliers.
template <class S>
CUKILN_DEVICE typename S::Sums multiply_keys(u32 stage, int chunk) {
  using Layout = typename S::QueryLayout;
  u32 queries = shared_address(shared_of<S>().queries);
  // Otherwise the compiler keeps every step's operand from one tile to the next, and spills them.
  asm volatile("" : "+r"(queries));
  const auto at_step = [](u32 base, int step) {
    return advance_operand(swizzled_operand(base, 16, Layout::kGroupBytes),
                           step / 4 * Layout::kPanelBytes + step % 4 * 32);
  };
  typename S::Sums sums{};
  pin(sums);
  if constexpr (S::kHopper && !S::kFp8) {
    wgmma_fence();
#pragma unroll
    for (int step = 0; step < S::kChannels / 16; ++step)
      wgmma_shared<typename S::Operand, false>(sums, at_step(stage, step), at_step(queries, step));
    wgmma_commit();
  } else {
    through_registers<S, false, S::kChannels / 32>(
        [&](int pair) { return load_keys<S>(stage, chunk, pair); },
        [&](int pair, int half, const Blocks& keys) {
          const int step = 2 * pair + half;
          if constexpr (S::kHopper) {
            wgmma_f16(sums, keys, at_step(queries, step));
          } else {
            const u32 own = Layout::offset(lane_index() / 16 * 8 + lane_index() % 8, step / 4,
                                           step % 4 * 2 + lane_index() / 8 % 2);
            multiply_by_warp<S>(sums, keys, queries + own, 2 * Layout::kGroupBytes);
          }
        });
  }
  if constexpr (S::kHopper) wgmma_wait();
  pin(sums);
  return sums;
}

/// Adds the tile's values, by their weights. Each four summers share four panels, and call it together.
template <class S>
CUKILN_DEVICE void multiply_values(typename S::Sums (&sums)[kSummerPanels], u32 stage, int summer) {
  using Layout = typename S::TileLayout;
  const u32 weights = shared_address(shared_of<S>().weights);
  const u32 panels = stage + summer / 4 * kSummerPanels * Layout::kPanelBytes;
  const auto weights_of = [&](int chunk) {
    return advance_operand(blocked_operand(weights), chunk * S::kChunkWeightBytes);
  };
#pragma unroll
  for (auto& panel : sums) pin(panel);
  if constexpr (S::kHopper && !S::kFp8) {
    const u64 values = swizzled_operand(panels, Layout::kPanelBytes, Layout::kGroupBytes);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < S::kChunks * kSummerPanels; ++i) {
      const int chunk = i / kSummerPanels, panel = i % kSummerPanels;
      wgmma_shared<typename S::Operand, true>(
          sums[panel], advance_operand(values, chunk * S::kChunkBytes + panel * Layout::kPanelBytes),
          weights_of(chunk));
    }
    wgmma_commit();
  } else {
    through_registers<S, true, S::kChunks / 2 * kSummerPanels>(
        [&](int pair) {
          return load_values<S>(panels + pair % kSummerPanels * Layout::kPanelBytes, summer % 4,
                                pair / kSummerPanels);
        },
        [&](int pair, int half, const Blocks& values) {
          const int chunk = pair / kSummerPanels * 2 + half;
          if constexpr (S::kHopper) {
            wgmma_f16(sums[pair % kSummerPanels], values, weights_of(chunk));
          } else {
            multiply_by_warp<S>(sums[pair % kSummerPanels], values,
                                weights + chunk * S::kChunkWeightBytes + lane_index() * 16, 4 * 128);
          }
        });
  }
  if constexpr (S::kHopper) wgmma_wait();
#pragma unroll
  for (auto& panel : sums) pin(panel);
}

}  // namespace cukiln::attention::mla
