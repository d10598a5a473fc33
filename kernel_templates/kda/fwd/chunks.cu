// Kimi Delta Attention over chunks of 16 tokens, in one pass over memory (docs/kda.md).
//
// A block stays on its SM and takes one head of one segment after another. Chunks go round a ring in shared
// memory: one warp loads them, several prepare one each, the warps that hold the state consume them in order,
// and one warp stores the outputs. With a head on every SM it comes near the speed of device memory; with
// fewer, preparing chunks and the latency of the state's chain of products bound it.
//
//   A stage's barrier  Signalled by        Awaited by          Meaning
//   loaded             loader and TMA      its preparing warp  q, k, v and g have arrived
//   prepared           its preparing warp  state warps         keys are scaled and the corrections inverted
//   computed           state warps         storing warp        the output has taken the place of v
//   vacated            storing warp        loader              the stage can take another chunk
#include "kda/fwd/loader.cuh"
#include "kda/fwd/prepare.cuh"
#include "kda/fwd/recurrence.cuh"

using namespace cukiln;
using namespace cukiln::kda;

template <
    int kHead, Gate kGate, bool kUnbounded, class G, class Beta, class State, bool kValueFirst, bool kSummary,
    int kStages, int kPrepareWarps, int kSharedBytes,
    class C = Config<kHead, kGate, kUnbounded, G, Beta, State, kValueFirst, kSummary, kStages, kPrepareWarps>>
__global__ void __launch_bounds__(C::kThreads, 1)
    kda_chunks(const __grid_constant__ TensorMaps maps, const __grid_constant__ Problem problem,
               const __grid_constant__ Checkpoints checkpoints, const __grid_constant__ Schedule schedule) {
  static_assert(sizeof(Shared<C>::stages) + sizeof(Shared<C>::intercepts) + sizeof(Shared<C>::next_chunk) <=
                kSharedBytes);
  // 512 threads start with 128 registers each. The eight state warps hold 64 values of the state in a lane
  // beside their operands, and borrow from the other eight.
  constexpr int kStateRegisters = 144, kOtherRegisters = 2 * 128 - kStateRegisters;
  constexpr bool kMovesRegisters = kUsesWgmma && C::kThreads == 512;
  if (threadIdx.x < C::kStages) {
    Cursor<C>{.index = static_cast<int>(threadIdx.x)}.stage().init_barriers();
    if (threadIdx.x == 0) dynamic_shared<Shared<C>>().next_chunk = 0;
    fence_async_proxy();
  }
  if constexpr (kUsesWgmma) {
    if (threadIdx.x == kWarpSize && problem.tokens > 0) {
      prefetch_tensor_map(maps.q);
      prefetch_tensor_map(maps.k);
      prefetch_tensor_map(maps.v);
      prefetch_tensor_map(maps.g);
    }
  }
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();

  const int warp = __shfl_sync(kFullWarp, warp_index(), 0);
  if (warp < C::kStateWarps) {
    if constexpr (kMovesRegisters) grow_registers<kStateRegisters>();
    StateRows<C> rows;
    rows.warp = warp;
    rows.run();
  } else {
    if constexpr (kMovesRegisters) shrink_registers<kOtherRegisters>();
    const int role = warp - C::kStateWarps;
    if (role < C::kPrepareWarps) {
      prepare_chunks<C>(problem, role);
    } else if (role == C::kPrepareWarps) {
      Loader<C>{maps, problem, checkpoints, schedule}.run();
    } else if (role == C::kPrepareWarps + 1) {
      store_outputs<C>(problem);
    }
  }
}
