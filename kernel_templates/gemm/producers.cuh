// The two warps that fill shared memory: one with the operands, the other with scales and the tiles'
// positions.
#pragma once

#include "device/async_copy.cuh"
#include "gemm/tile_walk.cuh"

namespace cukiln::gemm {

/// One operand's part of a stage, loaded in `kPieces` boxes: along k if the stage is deep, else along the
/// rows. If `kSharers` blocks need it, each loads one box for all.
template <class S, int kRows, int kSharers, int kPieces>
struct Operand {
  static constexpr int kPieceRows = S::kDepth > 1 ? kRows : kRows / kPieces;
  static constexpr int kPieceBytes = S::kDepth * kRows * kScaleBlock / kPieces;

  /// Boxes that lie below the rows in use are left out.
  CUKILN_DEVICE static int pieces_for(int rows) {
    return S::kDepth > 1 ? kPieces : ceil_div(rows, kPieceRows);
  }

  CUKILN_DEVICE static void load(const void* to, const TensorMap& map, Mbarrier& full, Eviction eviction,
                                 int pieces, int matrix, int row, int block) {
#pragma unroll
    for (int own = 0; own < kPieces / kSharers; ++own) {
      const int piece = kSharers > 1 ? blockIdx.x % kSharers : own;
      if (piece >= pieces) break;
      const int first_block = S::kDepth > 1 ? block + piece * (S::kDepth / kPieces) : block;
      const int first_row = S::kDepth > 1 ? row : row + piece * kPieceRows;
      // The map has an axis of blocks only if they are whole; otherwise its end along k must cut the last
      // one.
      tma_load_for_blocks<kSharers>(shared_address(to) + piece * kPieceBytes, map, full, eviction,
                                    S::kWholeBlocks ? 0 : first_block * kScaleBlock, first_row,
                                    S::kWholeBlocks ? first_block : 0, matrix);
    }
  }
};

template <class S, Form kForm>
CUKILN_DEVICE void load_operands(Shared<S>& shared, const TensorMap& a_map, const TensorMap& b_map,
                                 const Problem& problem) {
  using A = Operand<S, S::kRows, S::kBlocksPerA, larger(S::kBlocksPerA, S::kSlabs)>;
  using B = Operand<S, S::kColumns, S::kBlocksPerB, S::kBlocksPerB>;
  const Eviction b_eviction = problem.evict_b ? Eviction::first : Eviction::normal;
  typename Shared<S>::StageRing::Cursor at;
  TileWalk<S, kForm> walk(problem);
#pragma unroll 1
  while (true) {
    const Tile tile = walk.next();
    if (tile.group == kNoGroup) break;
    const int a_pieces = A::pieces_for(tile.rows);
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; block += S::kDepth, at.advance()) {
      shared.stage_ring.wait_empty(at);
      if (elect_one_lane()) {
        auto& stage = shared.stages[at.slot];
        Mbarrier& full = shared.stage_ring.full[at.slot];
        full.arrive_expecting(a_pieces * A::kPieceBytes + sizeof stage.b);
        B::load(stage.b, b_map, full, b_eviction, S::kBlocksPerB, tile.group, tile.column, block);
        A::load(stage.a, a_map, full, Eviction::normal, a_pieces, matrix_of<kForm>(tile), tile.row, block);
      }
      __syncwarp();
    }
  }
  // The other block arrives on this one's barriers, which must outlive that.
  if constexpr (S::kCluster > 1) {
#pragma unroll 1
    for (int i = 0; i < Shared<S>::kStages; ++i, at.advance()) shared.stage_ring.wait_empty(at);
  }
}

/// The arrivals that fill a chunk: every lane's copies, and the tile's position.
constexpr int kChunkFillers = kWarpSize + 1;

/// A warp's copy covers 8 rows by 4 blocks, so it reads whole or half sectors in either order of the scales.
template <class S, Form kForm>
CUKILN_DEVICE void load_scales(Shared<S>& shared, const Problem& problem) {
  constexpr int kCopyRows = kWarpSize / kChunkBlocks;
  const int lane_row = lane_index() % kCopyRows;
  const int lane_block = lane_index() / kCopyRows;
  const Scales& a = problem.a_scale;
  const Scales& b = problem.b_scale;
  typename Shared<S>::ChunkRing::Cursor at;
  TileWalk<S, kForm> walk(problem);
  Tile tile;
#pragma unroll 1
  do {
    tile = walk.next();
    const int blocks = tile.group == kNoGroup ? 1 : S::kBlocks;
#pragma unroll 1
    for (int first = 0; first < blocks; first += kChunkBlocks, at.advance()) {
      shared.chunk_ring.wait_empty(at);
      auto& chunk = shared.chunks[at.slot];
      Mbarrier& full = shared.chunk_ring.full[at.slot];
      const int block = first + lane_block;
      if (block < S::kBlocks && tile.rows > 0) {
        const float* from = a.data + matrix_of<kForm>(tile) * a.group_stride +
                            (tile.row + lane_row) * a.row_stride + block * a.block_stride;
#pragma unroll 2
        for (int row = lane_row; row < tile.rows; row += kCopyRows, from += kCopyRows * a.row_stride) {
          copy_async_4(shared_address(&chunk.a[lane_block][row]), from);
        }
#pragma unroll 1
        for (int run = lane_row; run < S::kRuns; run += kCopyRows) {
          const u32 column = min(tile.column + run * S::kRunColumns, S::kN - 1);
          copy_async_4(shared_address(&chunk.b[lane_block][run]), b.data + tile.group * b.group_stride +
                                                                      column / kScaleBlock * b.row_stride +
                                                                      block * b.block_stride);
        }
      }
      full.arrive_after_async_copies();
      if (lane_index() == 0) {
        chunk.tile = tile;
        full.arrive();
      }
      __syncwarp();
    }
  } while (tile.group != kNoGroup);
  commit_async_copies();
  wait_async_copies();
}

}  // namespace cukiln::gemm
