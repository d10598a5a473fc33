// The two warps that fill shared memory: one with the operands, the other with scales and the tiles'
// positions.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include "gemm/fp8/tile_walk.cuh"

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
  using SharedB = Operand<S, S::kColumns, S::kBlocksPerB, S::kBlocksPerB>;
  using OwnB = Operand<S, S::kColumns, 1, S::kBlocksPerB>;
  const Eviction b_eviction = problem.evict_b ? Eviction::first : Eviction::normal;
  typename Shared<S>::StageCursor at;
  TileWalk<S, kForm> walk(problem);
#pragma unroll 1
  while (true) {
    const Tile tile = walk.next();
    if (tile.group == kNoGroup) break;
    const int a_pieces = A::pieces_for(tile.rows);
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; block += S::kDepth, at.advance()) {
      shared.wait_empty(at);
      if (elect_one_lane()) {
        auto& stage = shared.stages[at.slot];
        Mbarrier& full = shared.full[at.slot];
        full.arrive_expecting(a_pieces * A::kPieceBytes + sizeof stage.b);
        if (walk.shares_b()) {
          SharedB::load(stage.b, b_map, full, b_eviction, S::kBlocksPerB, tile.group, tile.column, block);
        } else {
          OwnB::load(stage.b, b_map, full, b_eviction, S::kBlocksPerB, tile.group, tile.column, block);
        }
        A::load(stage.a, a_map, full, Eviction::normal, a_pieces, matrix_of<kForm>(tile), tile.row, block);
      }
      __syncwarp();
    }
  }
  // The stage that tells of the end has no operands.
  shared.wait_empty(at);
  shared.full[at.slot].arrive_as_warp();
  // The other block arrives on this one's barriers, which must outlive that.
  if constexpr (S::kCluster > 1) {
#pragma unroll 1
    for (int i = 0; i < Shared<S>::kStages; ++i, at.advance()) shared.wait_empty(at);
  }
}

/// Eight lanes copy the scales of each block. Any strides work: a warp's copy covers 8 rows by 4 blocks,
/// which are whole or half sectors in either order. Column-major scales on 16 bytes take a quarter of the
/// copies.
template <class S, Form kForm>
CUKILN_DEVICE void copy_scales(typename Shared<S>::Chunk& chunk, const Tile& tile, int first_block,
                               const Problem& problem) {
  constexpr int kLanes = kWarpSize / kChunkBlocks;
  const int lane = lane_index() % kLanes;
  const int in_chunk = lane_index() / kLanes;
  const int block = first_block + in_chunk;
  if (block >= S::kBlocks || tile.rows == 0) return;
  const Scales& a = problem.a_scale;
  const Scales& b = problem.b_scale;
  const float* from =
      a.data + matrix_of<kForm>(tile) * a.group_stride + tile.row * a.row_stride + block * a.block_stride;
  if (S::kRows >= kSlabRows && tile.rows == S::kRows && a.row_stride == 1 &&
      reinterpret_cast<u64>(from) % 16 == 0) {
#pragma unroll
    for (int row = 0; row < S::kRows; row += 4 * kLanes) {
      copy_async_16(shared_address(&chunk.a[in_chunk][row + 4 * lane]), from + row + 4 * lane);
    }
  } else {
    from += lane * a.row_stride;
#pragma unroll 2
    for (int row = lane; row < tile.rows; row += kLanes, from += kLanes * a.row_stride) {
      copy_async_4(shared_address(&chunk.a[in_chunk][row]), from);
    }
  }
#pragma unroll 1
  for (int run = lane; run < S::kRuns; run += kLanes) {
    const u32 column = min(tile.column + run * S::kRunColumns, S::kN - 1);
    copy_async_4(
        shared_address(&chunk.b[in_chunk][run]),
        b.data + tile.group * b.group_stride + column / kScaleBlock * b.row_stride + block * b.block_stride);
  }
}

/// Arrives on every stage. A chunk's copies start as soon as the chunk before has its first stage, so that
/// scattered scales have several stages' time to come in.
template <class S, Form kForm>
CUKILN_DEVICE void load_scales(Shared<S>& shared, const Problem& problem) {
  typename Shared<S>::StageCursor at;
  typename Shared<S>::ChunkCursor chunk_at;
  TileWalk<S, kForm> walk(problem);
  Tile tile;
  int later_stages = 0;
#pragma unroll 1
  for (int block = 0;; chunk_at.advance()) {
    if (block == 0) tile = walk.next();
    auto& chunk = shared.chunks[chunk_at.slot];
    chunk.read.wait(chunk_at.lap ^ 1);
    copy_scales<S, kForm>(chunk, tile, block, problem);
    if (lane_index() == 0) chunk.tile = tile;
      // The rest of the stages of the chunk before, and then this one's first.
#pragma unroll 1
    for (; later_stages >= 0; --later_stages, at.advance()) {
      shared.wait_empty(at);
      if (later_stages == 0) shared.full[at.slot].expect_async_copies();
      shared.full[at.slot].arrive_as_warp();
    }
    if (tile.group == kNoGroup) break;
    later_stages = min(kChunkBlocks, S::kBlocks - block) / S::kDepth - 1;
    block = block + kChunkBlocks < S::kBlocks ? block + kChunkBlocks : 0;
  }
  commit_async_copies();
  wait_async_copies();
}

}  // namespace cukiln::gemm
