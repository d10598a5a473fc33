// Histograms of ids, as counts or as relative loads.
//
// A block counts a chunk of the ids in shared memory. A single block writes the result; several each write a
// row of a table, which a second kernel, launched early, adds up. Sums are of integers, so their order does
// not matter. The launches and one trip to memory bound the speed.
#include "moe/histogram.cuh"

using namespace cukiln;
using namespace cukiln::moe;

/// A float result is the count times `factor`.
template <int kThreads, class Out, int kIds>
CUKILN_DEVICE void write_counts(Out* out, const int (&counts)[kIds], double factor) {
  __syncthreads();
#pragma unroll 1
  for (int id = threadIdx.x; id < kIds; id += kThreads) {
    out[id] = kSameType<Out, int> ? Out(counts[id]) : Out(counts[id] * factor);
  }
}

/// Writes a row of `out` for each block.
template <class Out, int kIds, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    count_by_block(SlotTable<const i64> ids, Chunks chunks, Out* out, double factor, FaultSink faults) {
  __shared__ int counts[kIds];
  wait_for_earlier_kernels();
  let_next_kernel_start();
  clear<kThreads>(counts);
  __syncthreads();
  const u32 begin = blockIdx.x * chunks.chunk_slots;
  for_each_id<kIds, kTopk, kThreads, 5>(ids, begin, min(begin + chunks.chunk_slots, chunks.slots), faults,
                                        [&](u32, int id) { atomicAdd(&counts[id], 1); });
  write_counts<kThreads>(out + blockIdx.x * kIds, counts, factor);
}

template <class Out, int kIds, int kThreads>
__global__ void __launch_bounds__(kThreads) sum_counts(Chunks chunks, Out* out, double factor) {
  __shared__ int counts[kIds];
  clear<kThreads>(counts);
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  sum_block_counts<kIds, kThreads>(chunks, 0, [&](int id, int all, int) { atomicAdd(&counts[id], all); });
  write_counts<kThreads>(out, counts, factor);
}
