// A warp's part in multiplying a tile. Between the end of one product and the start of the next it only
// scales the first; the rings and descriptors move on while the tensor cores work.
#pragma once

#include "device/wgmma_e4m3.cuh"
#include "gemm/shared.cuh"

namespace cukiln::gemm {

template <class S>
class Consumer {
 public:
  CUKILN_DEVICE Consumer(Shared<S>& shared, int warp)
      : shared_(shared),
        first_a_(swizzled_operand(shared_address(shared.stages[0].a) + warp / 4 * kSlabRows * kScaleBlock)),
        first_b_(swizzled_operand(shared_address(shared.stages[0].b))),
        a_(first_a_),
        b_(first_b_),
        row_((S::kRows < kSlabRows ? warp * kStripRows % S::kRows : warp * kStripRows) + lane_index() / 4) {}

  CUKILN_DEVICE Tile next_tile() {
    shared_.chunk_ring.wait_full(chunk_);
    return shared_.chunks[chunk_.slot].tile;
  }

  CUKILN_DEVICE void multiply(Sums<S> (&sums)[S::kSlabs], bool has_second_slab) {
    shared_.stage_ring.wait_full(stage_);
#pragma unroll 1
    for (int block = 0;;) {
      Factors factors[S::kDepth];
      if constexpr (S::kSlabs == 2) {
        if (has_second_slab) {
          start_products(S::kSlabStep, block, factors);
          add_products(sums[1], factors, [] {});
        }
      }
      start_products(0, block, factors);
      Mbarrier& empty = shared_.stage_ring.empty[stage_.slot];
      move_on(block);
      const bool next_is_full = shared_.stage_ring.full[stage_.slot].has_ended(stage_.lap);
      add_products(sums[0], factors, [&] { release(empty); });
      if (block == S::kBlocks) return;
      if (!next_is_full) shared_.stage_ring.wait_full(stage_);
    }
  }

  /// Keeps step with the rings through a tile that has no rows for this warpgroup.
  CUKILN_DEVICE void pass_over_tile() {
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; move_on(block)) {
      shared_.stage_ring.wait_full(stage_);
      __syncwarp();
      release(shared_.stage_ring.empty[stage_.slot]);
    }
  }

 private:
  /// What multiplies a lane's two rows in each run of columns.
  using Factors = Vector<float, 2 * S::kRuns>;

  /// Starts a slab's product with each block of the stage, and works out their factors meanwhile.
  CUKILN_DEVICE void start_products(int slab_row, u32 block, Factors (&factors)[S::kDepth]) {
    constexpr int kStepBytes = 32;
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) pin(products_[i]);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
#pragma unroll
      for (int bytes = 0; bytes < kScaleBlock; bytes += kStepBytes) {
        wgmma_e4m3(products_[i], advance_operand(a_, (i * S::kRows + slab_row) * kScaleBlock + bytes),
                   advance_operand(b_, i * S::kColumns * kScaleBlock + bytes), bytes != 0);
      }
      wgmma_commit();
    }
    const auto& chunk = shared_.chunks[chunk_.slot];
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
      const int at = block % kChunkBlocks + i;
      const auto b = chunk.b[at];
#pragma unroll
      for (int j = 0; j < 2 * S::kRuns; ++j)
        factors[i][j] = chunk.a[at][slab_row + row_ + j % 2 * 8] * b[j / 2];
      pin(factors[i]);
    }
  }

  /// Adds the products from number `kAt` on as each is done, and calls `on_read` once all have read the
  /// stage.
  template <int kAt = 0, class OnRead>
  CUKILN_DEVICE void add_products(Sums<S>& sums, const Factors (&factors)[S::kDepth], OnRead on_read) {
    constexpr int kLater = S::kDepth - 1 - kAt;
    wgmma_wait<kLater>();
    pin(products_[kAt]);
    if constexpr (kLater == 0) on_read();
#pragma unroll
    for (int i = 0; i < S::kColumns / 2; ++i) {
      sums[i] = fmaf(products_[kAt][i], factors[kAt][2 * i / S::kRunColumns * 2 + i / 2 % 2], sums[i]);
    }
    if constexpr (kLater > 0) add_products<kAt + 1>(sums, factors, on_read);
  }

  /// To the next stage, and to its scales.
  CUKILN_DEVICE void move_on(int& block) {
    stage_.advance();
    a_ = advance_operand(first_a_, stage_.slot * sizeof shared_.stages[0]);
    b_ = advance_operand(first_b_, stage_.slot * sizeof shared_.stages[0]);
    block += S::kDepth;
    if (block % kChunkBlocks == 0 || block == S::kBlocks) {
      shared_.chunk_ring.empty[chunk_.slot].arrive_as_warp();
      chunk_.advance();
      if (block != S::kBlocks) shared_.chunk_ring.wait_full(chunk_);
    }
  }

  CUKILN_DEVICE static void release(Mbarrier& empty) {
    if (lane_index() >= S::kCluster) return;
    S::kCluster > 1 ? empty.arrive_in_block(lane_index()) : empty.arrive();
  }

  Shared<S>& shared_;
  const u64 first_a_;
  const u64 first_b_;
  /// The current stage's operands.
  u64 a_;
  u64 b_;
  /// The lane's first row in the tile.
  const int row_;
  typename Shared<S>::StageRing::Cursor stage_;
  typename Shared<S>::ChunkRing::Cursor chunk_;
  Sums<S> products_[S::kDepth];
};

}  // namespace cukiln::gemm
