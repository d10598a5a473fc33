// Rounds a warp's sums and stores them. Each warp has its own staging room, so no warp waits for another.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/wgmma_e4m3.cuh>
#include "gemm/sm90/shared.cuh"

namespace cukiln::gemm::sm90 {

template <class S>
CUKILN_DEVICE u32 offset_in_panel(int row, int piece) {
  return S::kSwizzledPanels ? swizzle128(row, piece) : row * S::kPanelColumns * 2 + piece * 16;
}

template <class S>
CUKILN_DEVICE void stage_panel(u8* panel, const Sums<S>& sums, int first_column, u32 lane) {
  // The sums of up follow those of the gate.
  const auto result = [&](int at) {
    return S::kGated ? swiglu(sums[at], sums[at + S::kGated * S::kOutColumns / 2]) : sums[at];
  };
  const auto pair = [&](int piece, int index) {
    const int at = first_column / 2 + 4 * piece + 2 * index;
    return pack_pair<typename S::Out>(result(at), result(at + 1));
  };
  constexpr int kPieces = S::kPanelColumns / 8;
  const u32 first = shared_address(panel) + offset_in_panel<S>(lane % kStripRows, lane / kStripRows);
#pragma unroll
  for (int piece = 0; piece + 1 < kPieces; piece += 2) {
    store_blocks(S::kSwizzledPanels ? first ^ piece * 16 : first + piece * 16,
                 {pair(piece, 0), pair(piece, 1), pair(piece, 2), pair(piece, 3)});
  }
  if constexpr (kPieces % 2 != 0) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      reinterpret_cast<u32*>(panel + offset_in_panel<S>(lane / 4 + 8 * half, kPieces - 1))[lane % 4] =
          pair(kPieces - 1, half);
    }
  }
}

/// For a strip that a group's end cuts short, since TMA would write on into the rows after it.
template <class S>
CUKILN_DEVICE void copy_rows(const u8* panel, const Problem& problem, int matrix, int row, int rows,
                             int column) {
  using Out = typename S::Out;
  constexpr u32 kPieces = S::kPanelColumns / 8;
  Out* const out = static_cast<Out*>(problem.out) + matrix * problem.out_group_stride + column;
#pragma unroll 1
  for (u32 i = lane_index(); i < rows * kPieces; i += kWarpSize) {
    const int down = i / kPieces;
    const int piece = i % kPieces;
    if (column + 8 * piece >= S::kN) continue;
    store(out + (row + down) * problem.out_row_stride + 8 * piece,
          load<8>(reinterpret_cast<const Out*>(panel + offset_in_panel<S>(down, piece))));
  }
}

/// `first_row` is where the warp's first strip lies in the tile. Returns while TMA still reads the staged
/// panels.
template <class S>
CUKILN_DEVICE void store_results(u8 (&staging)[S::kStaged][S::kPanelBytes], const Sums<S> (&sums)[S::kSlabs],
                                 const Tile& tile, int first_row, const TensorMap& out_map,
                                 const Problem& problem) {
  constexpr int kAcross = S::kPanelsAcross;
  static_assert(S::kSlabs * kAcross % S::kStaged == 0);
  // Otherwise the compiler works out the lane's addresses ahead of the main loop, which has no registers for
  // them.
  const u32 lane = lane_index_read_here();
#pragma unroll
  for (int first = 0; first < S::kSlabs * kAcross; first += S::kStaged) {
    wait_tma_store_reads();
    __syncwarp();
#pragma unroll
    for (int i = 0; i < S::kStaged; ++i) {
      stage_panel<S>(staging[i], sums[(first + i) / kAcross], (first + i) % kAcross * S::kPanelColumns, lane);
    }
    fence_async_proxy();
    __syncwarp();
#pragma unroll 1
    for (u32 i = 0; i < S::kStaged; ++i) {
      const int row = first_row + (first + i) / kAcross * S::kSlabStep;
      const int column = tile.column + (first + i) % kAcross * S::kPanelColumns;
      if (row + kStripRows <= tile.rows) {
        if (column < S::kN && elect_one_lane()) {
          tma_store(out_map, shared_address(staging[i]), column, tile.row + row, matrix_of<S>(tile));
        }
      } else if (row < tile.rows) {
        copy_rows<S>(staging[i], problem, matrix_of<S>(tile), tile.row + row, tile.rows - row, column);
      }
      __syncwarp();
    }
    commit_tma_stores();
  }
}

}  // namespace cukiln::gemm::sm90
