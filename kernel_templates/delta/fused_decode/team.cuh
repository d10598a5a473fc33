// The blocks that take one key head of one sequence, with the `kGroup` value heads that share it. They are
// one block, which takes the heads in turn, or a cluster with `kHeadBlocks` for each.
#pragma once

#include <cukiln/device/cluster.cuh>

namespace cukiln::delta {

template <int kGroup, int kHeadBlocks, bool kIsCluster>
struct Team {
  static constexpr int kHeads = kGroup, kParts = kHeadBlocks;
  static constexpr int kBlocks = kIsCluster ? kGroup * kHeadBlocks : 1, kTurns = kIsCluster ? 1 : kGroup;

  static CUKILN_DEVICE int rank() { return blockIdx.x % kBlocks; }
  /// Which of its head's blocks this is.
  static CUKILN_DEVICE int part() { return rank() % kParts; }

  /// By one thread of each block, before the first token.
  static CUKILN_DEVICE void set_up(Mbarrier& delivered) {
    if constexpr (kParts > 1) {
      delivered.init(1);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
  }
  /// Returns once every block has read its convolution states, and is ready for a token's outputs.
  static CUKILN_DEVICE void meet() {
    __syncthreads();
    if constexpr (kIsCluster) wait_for_cluster();
  }
  static CUKILN_DEVICE void hand_to_first_block(float& twin, float value, const Mbarrier& delivered) {
    if constexpr (kParts > 1) {
      store_in_block(rank() - part(), reinterpret_cast<int&>(twin), __float_as_int(value), delivered);
    } else {
      twin = value;
    }
  }
  /// In a head's first block, after a barrier, by its last thread and any others.
  static CUKILN_DEVICE void await_outputs(Mbarrier& delivered, int bytes, int position) {
    if constexpr (kParts > 1) {
      if (threadIdx.x == blockDim.x - 1) delivered.arrive_expecting(bytes);
      delivered.wait(position);
    }
  }
};

}  // namespace cukiln::delta
