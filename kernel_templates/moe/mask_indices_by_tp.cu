// Keeps the experts of one tensor-parallel rank and renumbers them densely.
//
// A thread takes kUnroll ids, a block's width apart; the divisors are constants. The launch and one trip to
// memory bound the speed.
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <class Id, int kTopk, int kRankExperts, int kTpRanks, int kUnroll, int kThreads>
__global__ void __launch_bounds__(kThreads)
    mask_by_tp(SlotTable<const Id> ids, Id* out, i64 slots, int tp_rank) {
  const i64 first = i64{blockIdx.x} * (kUnroll * kThreads) + threadIdx.x;
  wait_for_earlier_kernels();
  let_next_kernel_start();

  Id given[kUnroll];
#pragma unroll
  for (int i = 0; i < kUnroll; ++i)
    given[i] = first + i * kThreads < slots ? at_flat_slot<kTopk>(ids, u64(first + i * kThreads)) : -1;
#pragma unroll
  for (int i = 0; i < kUnroll; ++i) {
    const Id id = local_id<kRankExperts, kTpRanks>(given[i], tp_rank);
    if (first + i * kThreads < slots) out[first + i * kThreads] = id;
  }
}
