// The delta rule over chunks of 16 tokens, in one pass over memory (docs/delta.md).
//
// A block stays on its SM and takes one head of one segment after another. Chunks go round a ring in shared
// memory: one warp loads them, several prepare one each, the warps that hold the state consume them in order,
// and one warp stores the outputs. With a head on every SM it comes near the speed of device memory. With
// fewer, the latency of the state's chain of products bounds it, and a pair of blocks can share a head.
//
//   A stage's barrier  Signalled by             Awaited by          Meaning
//   loaded             loader and TMA           its preparing warp  q, k, v and g have arrived
//   prepared           its preparing warp, or   state warps         keys are scaled, corrections inverted
//                      the partner's copy
//   computed           state warps              storing warp        the output has taken the place of v
//   vacated            each storing warp        loader              the stage can take another chunk
//   invited            partner's storing warp   its preparing warp  a guest stage is free for this chunk
#include "delta/fwd/loader.cuh"
#include "delta/fwd/prepare.cuh"
#include "delta/fwd/recurrence.cuh"
#include "delta/fwd/storer.cuh"

using namespace cukiln;
using namespace cukiln::delta;

template <class C>
CUKILN_DEVICE void set_up_barriers() {
  Shared<C>& shared = dynamic_shared<Shared<C>>();
  if (threadIdx.x == 0) shared.next_chunk = 0;
  if (C::kIsPaired && threadIdx.x < kMailboxes) shared.mail_delivered[threadIdx.x].init(1);
  if (threadIdx.x < C::kStages) {
    StageBarriers& barriers = shared.barriers[threadIdx.x];
    barriers.loaded.init(kUsesWgmma ? 1 : kWarpSize + 1);
    // Every lane arrives for itself, because racecheck does not see that one can speak for its warp.
    barriers.prepared.init(threadIdx.x < C::kOwnStages ? kWarpSize : 1);
    barriers.computed.init(C::kStateWarps * kWarpSize);
    barriers.vacated.init(kWarpSize + C::kIsPaired);
    if constexpr (C::kIsPaired) barriers.invited.init(1);
  }
  fence_async_proxy();
  if constexpr (C::kIsPaired) {
    share_barriers_with_cluster();
    if (threadIdx.x < C::kStages) Pairing<C>::invite_first_chunks(threadIdx.x, shared.barriers[threadIdx.x]);
  } else {
    __syncthreads();
  }
}

template <class C>
__global__ void __launch_bounds__(C::kThreads, 1)
    delta_chunks(const __grid_constant__ TensorMaps maps, const __grid_constant__ Problem problem,
                 const __grid_constant__ Checkpoints checkpoints,
                 const __grid_constant__ Intermediates intermediates,
                 const __grid_constant__ Schedule schedule, bool takes_windows,
                 const __grid_constant__ Filtering filtering) {
  static_assert(sizeof(Shared<C>) <= sizeof(Shared<C>::stages) + kBlockNoteBytes);
  // 512 threads start with 128 registers each. The state warps hold 64 values of the state in a lane beside
  // their operands, and borrow from the others.
  constexpr int kStateRegisters = 144, kOtherRegisters = C::kStateWarps == 8 ? 112 : 120;
  constexpr bool kMovesRegisters = kUsesWgmma && C::kThreads == 512;
  if constexpr (kUsesWgmma) {
    if (threadIdx.x == kWarpSize && problem.tokens > 0) {
      prefetch_tensor_map(maps.q);
      prefetch_tensor_map(maps.k);
      prefetch_tensor_map(maps.v);
      if (!C::kScalarGate) prefetch_tensor_map(maps.g);
    }
  }
  set_up_barriers<C>();
  wait_for_earlier_kernels();
  let_next_kernel_start();

  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  if (warp < C::kStateWarps) {
    if constexpr (kMovesRegisters) grow_registers<kStateRegisters>();
    StateWarp<C>(warp).run();
  } else {
    if constexpr (kMovesRegisters) shrink_registers<kOtherRegisters>();
    const int role = warp - C::kStateWarps;
    if (role < C::kPrepareWarps) {
      prepare_chunks<C>(problem, filtering, role);
    } else if (role == C::kPrepareWarps) {
      Loader<C>{maps, problem, checkpoints, intermediates, schedule, takes_windows}.run();
    } else if (role == C::kPrepareWarps + 1) {
      store_outputs<C>(problem);
    }
  }
  // The partner may still signal this block, or be receiving from it.
  if constexpr (C::kIsPaired) wait_for_cluster();
}
