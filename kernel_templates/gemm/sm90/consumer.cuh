// A warp's part in multiplying a tile. Between the end of one product and the start of the next it does
// little but scale the first; the ring and the descriptors move on while the tensor cores work.
#pragma once

#include <cukiln/device/wgmma_bf16.cuh>
#include <cukiln/device/wgmma_e4m3.cuh>
#include "gemm/sm90/shared.cuh"

namespace cukiln::gemm::sm90 {

template <class S>
class Consumer {
 public:
  CUKILN_DEVICE Consumer(Shared<S>& shared, int warp)
      : shared_(shared),
        first_a_(short_operand(shared_address(shared.stages[0].a) + warp / 4 * kSlabRows * kBlockBytes)),
        first_b_(short_operand(shared_address(shared.stages[0].b))),
        a_(first_a_),
        b_(first_b_),
        row_((S::kRows < kSlabRows ? warp * kStripRows % S::kRows : warp * kStripRows) + lane_index() / 4) {}

  CUKILN_DEVICE Tile next_tile() {
    shared_.wait_full(stage_);
    return shared_.tiles[stage_.slot];
  }

  /// Adds to the warpgroup's first `kSlabs` slabs.
  template <int kSlabs>
  CUKILN_DEVICE void multiply(Sums<S> (&sums)[S::kSlabs]) {
    // Two warpgroups keep the tensor cores busy with few cycles to spare; a loop of one stage costs 3% to 5%.
    constexpr int kEvenBlocks = smaller(S::kBlocks & -S::kBlocks, S::kTry & 16 ? 8 : kChunkBlocks);
    constexpr int kUnrolled = S::kConsumers == 2 && kSlabs == S::kSlabs && S::kScaled ? kEvenBlocks / S::kDepth : 1;
    Mbarrier* in_use = nullptr;
    if (S::kTry & 2) wait_for_stage(0);
    if (S::kTry & 8) read_ahead<kSlabs>(0);
#pragma unroll kUnrolled
    for (int block = 0; block < S::kBlocks;) {
      // Where every tile starts at the ring's first stage, unrolling then makes the addresses constants.
      if constexpr (S::kBlocks / S::kDepth % Shared<S>::kStages == 0)
        go_to_stage(u32(block) / S::kDepth % Shared<S>::kStages);
      if (!(S::kTry & 2)) wait_for_stage(block);
      if constexpr (S::kScaled) {
        add_scaled_stage<kSlabs>(sums, block);
      } else {
        add_stage<kSlabs>(sums, block, in_use);
      }
    }
    if constexpr (!S::kScaled) {
      wgmma_wait();
      if (!(S::kTry & 4)) release(*in_use);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) pin(sums[slab]);
    }
  }

  /// Keeps step with the ring through a tile that has no rows for this warpgroup.
  CUKILN_DEVICE void pass_over_tile() {
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; move_on(block)) {
      wait_for_stage(block);
      // A lane that missed this phase would wait for the next but one.
      __syncwarp();
      release(shared_.empty[stage_.slot]);
    }
  }

 private:
  static constexpr u32 kStageStep = sizeof(typename Shared<S>::Stage) / 16;

  /// What multiplies a lane's two rows in each run of columns.
  using Factors = Vector<float, 2 * S::kRuns>;

  /// Along k, in one WGMMA.
  static constexpr int kStepBytes = 32;

  CUKILN_DEVICE void wait_for_stage(int block) {
    if (S::kScaled && block % kChunkBlocks == 0) shared_.chunks[chunk_.slot].filled.wait(chunk_.lap);
    shared_.wait_full(stage_);
  }

  CUKILN_DEVICE u32 a_at(int block, int slab_row, int bytes) const {
    return a_ + ((block * S::kRows + slab_row) * kBlockBytes + bytes) / 16;
  }
  CUKILN_DEVICE u32 b_at(int block, int bytes) const {
    return b_ + (block * S::kColumns * kBlockBytes + bytes) / 16;
  }

  /// Without scales the tensor cores keep the sums. A stage stays `in_use` until the next one has started.
  template <int kSlabs>
  CUKILN_DEVICE void add_stage(Sums<S> (&sums)[S::kSlabs], int& block, Mbarrier*& in_use) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) pin(sums[slab]);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
#pragma unroll
      for (int bytes = 0; bytes < kBlockBytes; bytes += kStepBytes) {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab)
          wgmma_bf16_shared(sums[slab], a_at(i, slab * S::kSlabStep, bytes), b_at(i, bytes));
      }
    }
    wgmma_commit();
    if constexpr (S::kTry & 4) {
      Mbarrier& empty = shared_.empty[stage_.slot];
      move_on(block);
      wgmma_wait<0>();
      release(empty);
    } else {
      wgmma_wait<1>();
      if (block > 0) release(*in_use);
      in_use = &shared_.empty[stage_.slot];
      move_on(block);
    }
  }

  template <int kSlabs>
  CUKILN_DEVICE void add_scaled_stage(Sums<S> (&sums)[S::kSlabs], int& block) {
    Factors factors[S::kDepth];
    if constexpr (kSlabs == 2) {
      if (S::kTry & 8) factors[0] = ahead_[0][0];
      start_products(0, block, factors);
      add_products(sums[0], factors, [] {});
    }
    if (S::kTry & 8) factors[0] = ahead_[kSlabs - 1][0];
    start_products((kSlabs - 1) * S::kSlabStep, block, factors);
    Mbarrier& empty = shared_.empty[stage_.slot];
    move_on(block);
    if ((S::kTry & 2) && block < S::kBlocks) {
      wait_for_stage(block);
      if (S::kTry & 8) read_ahead<kSlabs>(block);
    }
    add_products(sums[kSlabs - 1], factors, [&] { release(empty); });
  }

  /// Starts a slab's product with each block of the stage, and works out their factors.
  CUKILN_DEVICE void start_products(int slab_row, u32 block, Factors (&factors)[S::kDepth]) {
    if (!(S::kTry & 9)) read_factors(slab_row, block, factors);
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) pin(products_[i]);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
#pragma unroll
      for (int bytes = 0; bytes < kBlockBytes; bytes += kStepBytes)
        wgmma_e4m3(products_[i], a_at(i, slab_row, bytes), b_at(i, bytes), bytes != 0);
      wgmma_commit();
    }
    if (S::kTry & 1) read_factors(slab_row, block, factors);
  }

  template <int kSlabs>
  CUKILN_DEVICE void read_ahead(int block) {
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) read_factors(slab * S::kSlabStep, block, ahead_[slab]);
  }

  CUKILN_DEVICE void read_factors(int slab_row, u32 block, Factors (&factors)[S::kDepth]) {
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

  CUKILN_DEVICE void go_to_stage(int slot) {
    stage_.slot = slot;
    a_ = first_a_ + slot * kStageStep;
    b_ = first_b_ + slot * kStageStep;
  }

  /// To the next stage, and to its scales.
  CUKILN_DEVICE void move_on(int& block) {
    stage_.advance();
    go_to_stage(stage_.slot);
    block += S::kDepth;
    if (S::kScaled &&
        (block % kChunkBlocks == 0 || (S::kBlocks % kChunkBlocks != 0 && block == S::kBlocks))) {
      shared_.chunks[chunk_.slot].read.arrive();
      chunk_.advance();
    }
  }

  CUKILN_DEVICE static void release(Mbarrier& empty) {
    if (lane_index() >= S::kCluster) return;
    S::kCluster > 1 ? empty.arrive_in_block(lane_index()) : empty.arrive();
  }

  Shared<S>& shared_;
  const u32 first_a_;
  const u32 first_b_;
  /// The current stage's operands.
  u32 a_;
  u32 b_;
  /// The lane's first row in the tile.
  const int row_;
  typename Shared<S>::StageCursor stage_;
  typename Shared<S>::ChunkCursor chunk_;
  Factors ahead_[S::kSlabs][S::kDepth];
  Sums<S> products_[S::kDepth];
};

}  // namespace cukiln::gemm::sm90
