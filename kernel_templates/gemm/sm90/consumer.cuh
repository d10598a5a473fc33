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
    if constexpr (S::kScaled) {
      multiply_scaled<kSlabs>(sums);
    } else {
      multiply_unscaled<kSlabs>(sums);
    }
  }

  /// Keeps step with the ring through a tile that has no rows for this warpgroup.
  CUKILN_DEVICE void pass_over_tile() {
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; move_on(block)) {
      shared_.wait_full(stage_);
      // A lane that missed this phase would wait for the next but one.
      __syncwarp();
      release(shared_.empty[stage_.slot]);
    }
  }

 private:
  static constexpr u32 kStageStep = sizeof(typename Shared<S>::Stage) / 16;

  /// For each block, what multiplies a lane's two rows in each run of columns.
  using StageFactors = Vector<Vector<float, 2 * S::kRuns>, S::kDepth>;

  /// Along k, in one WGMMA.
  static constexpr int kStepBytes = 32;

  /// The operands this many bytes along k into the stage.
  CUKILN_DEVICE u32 a_at(int slab, int bytes) const {
    return a_ +
           ((bytes / kBlockBytes * S::kRows + slab * S::kSlabStep) * kBlockBytes + bytes % kBlockBytes) / 16;
  }
  CUKILN_DEVICE u32 b_at(int bytes) const {
    return b_ + (bytes / kBlockBytes * S::kColumns * kBlockBytes + bytes % kBlockBytes) / 16;
  }

  /// Where every tile starts at the ring's first stage, unrolling then makes the addresses constants.
  CUKILN_DEVICE void go_to_stage_of(u32 block) {
    if constexpr (S::kBlocks / S::kDepth % Shared<S>::kStages == 0)
      go_to_stage(block / S::kDepth % Shared<S>::kStages);
  }

  /// The tensor cores keep the sums. A stage is released once the next one's products have started.
  template <int kSlabs>
  CUKILN_DEVICE void multiply_unscaled(Sums<S> (&sums)[S::kSlabs]) {
    Mbarrier* in_use = nullptr;
#pragma unroll 1
    for (int block = 0; block < S::kBlocks; move_on(block)) {
      shared_.wait_full(stage_);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) pin(sums[slab]);
      wgmma_fence();
#pragma unroll
      for (int bytes = 0; bytes < S::kDepth * kBlockBytes; bytes += kStepBytes) {
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab)
          wgmma_bf16_shared(sums[slab], a_at(slab, bytes), b_at(bytes));
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (block > 0) release(*in_use);
      in_use = &shared_.empty[stage_.slot];
    }
    wgmma_wait();
    release(*in_use);
#pragma unroll
    for (int slab = 0; slab < kSlabs; ++slab) pin(sums[slab]);
  }

  /// With two slabs, a warpgroup has only the other's short product in which to scale its own and start the
  /// next. So it waits for the next stage, and reads that stage's factors, while its own product runs.
  template <int kSlabs>
  CUKILN_DEVICE void multiply_scaled(Sums<S> (&sums)[S::kSlabs]) {
    constexpr bool kLooksAhead = S::kSlabs == 2;
    // Two warpgroups keep the tensor cores busy with few cycles to spare; a loop of one stage costs 3% to 5%.
    constexpr int kEvenBlocks = smaller(S::kBlocks & -S::kBlocks, kChunkBlocks);
    constexpr int kUnrolled = S::kConsumers == 2 && kSlabs == S::kSlabs ? kEvenBlocks / S::kDepth : 1;
    StageFactors next[kSlabs];
    const auto take_stage = [&](int block) {
      shared_.wait_full(stage_);
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab) next[slab] = read_factors(slab, block);
    };
    if (kLooksAhead) take_stage(0);
#pragma unroll kUnrolled
    for (int block = 0; block < S::kBlocks;) {
      go_to_stage_of(block);
      if (!kLooksAhead) take_stage(block);
      if constexpr (kSlabs == 2) {
        start_products(0);
        add_products(sums[0], next[0], [] {});
      }
      const StageFactors factors = next[kSlabs - 1];
      start_products(kSlabs - 1);
      Mbarrier& empty = shared_.empty[stage_.slot];
      move_on(block);
      if (kLooksAhead && block < S::kBlocks) take_stage(block);
      add_products(sums[kSlabs - 1], factors, [&] { release(empty); });
    }
  }

  /// Starts a slab's product with each block of the stage.
  CUKILN_DEVICE void start_products(int slab) {
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) pin(products_[i]);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
#pragma unroll
      for (int bytes = i * kBlockBytes; bytes < (i + 1) * kBlockBytes; bytes += kStepBytes)
        wgmma_e4m3(products_[i], a_at(slab, bytes), b_at(bytes), bytes % kBlockBytes != 0);
      wgmma_commit();
    }
  }

  CUKILN_DEVICE StageFactors read_factors(int slab, u32 block) {
    StageFactors factors;
    const auto& chunk = shared_.chunks[chunk_.slot];
#pragma unroll
    for (int i = 0; i < S::kDepth; ++i) {
      const int at = block % kChunkBlocks + i;
      const auto b = chunk.b[at];
#pragma unroll
      for (int j = 0; j < 2 * S::kRuns; ++j)
        factors[i][j] = chunk.a[at][slab * S::kSlabStep + row_ + j % 2 * 8] * b[j / 2];
      pin(factors[i]);
    }
    return factors;
  }

  /// Adds the products from number `kAt` on as each is done, and calls `on_read` once all have read the
  /// stage.
  template <int kAt = 0, class OnRead>
  CUKILN_DEVICE void add_products(Sums<S>& sums, const StageFactors& factors, OnRead on_read) {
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
  Sums<S> products_[S::kDepth];
};

}  // namespace cukiln::gemm::sm90
