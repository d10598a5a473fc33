// The two warps that fill shared memory: one with the tiles' positions and operands, the other with scales.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include "gemm/sm90/shared.cuh"
#include "gemm/tile_walk.cuh"

namespace cukiln::gemm::sm90 {

struct OperandMaps {
  const TensorMap& a;
  const TensorMap& b;
  const TensorMap& up;
};

/// Loads one box for `kSharers` blocks. The map has an axis of blocks only if they are whole; otherwise its
/// end along k must cut the last one.
template <class S, int kSharers>
CUKILN_DEVICE void load_box(u32 to, const TensorMap& map, Mbarrier& full, Eviction eviction, int matrix,
                            int row, int block) {
  tma_load_for_blocks<kSharers>(to, map, full, eviction, S::kWholeBlocks ? 0 : block * kBlockBytes, row,
                                S::kWholeBlocks ? block : 0, matrix);
}

/// One operand's part of a stage, loaded in `kPieces` boxes: along k if the stage is deep, else along the
/// rows. If `kSharers` blocks need it, they take the boxes in turn and load them for all.
template <class S, int kRows, int kSharers, int kPieces>
struct Operand {
  static constexpr int kPieceRows = S::kDepth > 1 ? kRows : kRows / kPieces;
  static constexpr int kPieceBytes = S::kDepth * kRows * kBlockBytes / kPieces;

  /// Boxes that lie below the rows in use are left out.
  CUKILN_DEVICE static int pieces_for(int rows) {
    return S::kDepth > 1 ? kPieces : ceil_div(rows, kPieceRows);
  }

  CUKILN_DEVICE static void load(const void* to, const TensorMap& map, Mbarrier& full, Eviction eviction,
                                 int pieces, int matrix, int row, int block) {
#pragma unroll
    for (int own = 0; own < ceil_div(kPieces, kSharers); ++own) {
      const int piece = own * kSharers + blockIdx.x % kSharers;
      if (piece >= pieces) break;
      load_box<S, kSharers>(shared_address(to) + piece * kPieceBytes, map, full, eviction, matrix,
                            S::kDepth > 1 ? row : row + piece * kPieceRows,
                            S::kDepth > 1 ? block + piece * (S::kDepth / kPieces) : block);
    }
  }
};

/// With a gate, each block holds the tile's rows of b and then those of up, a box each.
template <class S, int kSharers>
CUKILN_DEVICE void load_b(typename Shared<S>::Stage& stage, const OperandMaps& maps, Mbarrier& full,
                          Eviction eviction, const Tile& tile, int block) {
  if constexpr (S::kGated) {
#pragma unroll
    for (int own = 0; own < 2 * S::kDepth / kSharers; ++own) {
      const int half = own * kSharers + blockIdx.x % kSharers;
      load_box<S, kSharers>(shared_address(stage.b) + half * S::kOutColumns * kBlockBytes,
                            half % 2 == 0 ? maps.b : maps.up, full, eviction, tile.group, tile.column,
                            block + half / 2);
    }
  } else {
    Operand<S, S::kColumns, kSharers, S::kBlocksPerB>::load(stage.b, maps.b, full, eviction, S::kBlocksPerB,
                                                            tile.group, tile.column, block);
  }
}

template <class S>
CUKILN_DEVICE void load_operands(Shared<S>& shared, const OperandMaps& maps, const Problem& problem) {
  using A = Operand<S, S::kRows, S::kBlocksPerA, S::kPiecesOfA>;
  const Eviction b_eviction = problem.evict_b ? Eviction::first : Eviction::normal;
  typename Shared<S>::StageCursor at;
  TileWalk<S> walk(problem);
#pragma unroll 1
  for (Tile tile = walk.next(); tile.group != kNoGroup;) {
    const int a_pieces = A::pieces_for(tile.rows);
    u32 ticket = 0;
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; block += S::kDepth, at.advance()) {
      // Early enough to hide the trip, and no earlier, so that tiles start in the order of their tickets.
      if (S::kMayDraw && problem.tickets != nullptr && block == larger(S::kBlocks - 2 * S::kDepth, 0) &&
          lane_index() == 0)
        ticket = atomicAdd(problem.tickets, 1);
      shared.wait_empty(at);
      if (elect_one_lane()) {
        auto& stage = shared.stages[at.slot];
        Mbarrier& full = shared.full[at.slot];
        if (block == 0) shared.tiles[at.slot] = tile;
        full.arrive_expecting(a_pieces * A::kPieceBytes + sizeof stage.b);
        if (walk.shares_b()) {
          load_b<S, S::kBlocksPerB>(stage, maps, full, b_eviction, tile, block);
        } else {
          load_b<S, 1>(stage, maps, full, b_eviction, tile, block);
        }
        A::load(stage.a, maps.a, full, Eviction::normal, a_pieces, matrix_of<S>(tile), tile.row, block);
      }
      __syncwarp();
    }
    if (S::kMayDraw && problem.tickets != nullptr) walk.go_to(gridDim.x + __shfl_sync(kFullWarp, ticket, 0));
    tile = walk.next();
  }
  // The stage that tells of the end has no operands.
  shared.wait_empty(at);
  if (lane_index() == 0) shared.tiles[at.slot] = {kNoGroup};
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
template <class S>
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
      a.data + matrix_of<S>(tile) * a.group_stride + tile.row * a.row_stride + block * a.block_stride;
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
template <class S>
CUKILN_DEVICE void load_scales(Shared<S>& shared, const Problem& problem) {
  typename Shared<S>::StageCursor at;
  typename Shared<S>::ChunkCursor chunk_at;
  TileWalk<S> walk(problem);
  Tile tile;
  int later_stages = 0;
#pragma unroll 1
  for (int block = 0;; chunk_at.advance()) {
    if (block == 0) tile = walk.next();
    auto& chunk = shared.chunks[chunk_at.slot];
    chunk.read.wait(chunk_at.lap ^ 1);
    copy_scales<S>(chunk, tile, block, problem);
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

}  // namespace cukiln::gemm::sm90
