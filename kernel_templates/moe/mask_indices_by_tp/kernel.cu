// Keeps the experts of one tensor-parallel rank and renumbers them densely.
//
// A thread takes an id; the divisors are constants. The launch and one trip to memory bound the speed.
#include "moe/ids.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <class Id, int kTopk, int kRankExperts, int kTpRanks, int kThreads>
__global__ void __launch_bounds__(kThreads)
    mask_by_tp(SlotTable<const Id> ids, Id* out, u64 slots, int tp_rank) {
  const u64 slot = u64{blockIdx.x} * kThreads + threadIdx.x;
  wait_for_earlier_kernels();
  let_next_kernel_start();
  if (slot >= slots) return;
  const Id id = ids.row_stride == kTopk ? ids.data[slot] : at_flat_slot<kTopk>(ids, slot);
  out[slot] = local_id<kRankExperts, kTpRanks>(id, tp_rank);
}
