// Histograms of ids, as counts or as relative loads.
//
// A block counts a chunk of the ids in shared memory. For a small input the blocks form one cluster and add
// their counts into the first block's; otherwise each writes a row of a table that a second kernel adds up.
// Sums are of integers, so their order does not matter. The launch and one trip to memory bound the speed.
#include "device/cluster.cuh"
#include "moe/histogram.cuh"

using namespace cukiln;
using namespace cukiln::moe;

template <int kIds, int kTopk, int kThreads>
CUKILN_DEVICE void count_chunk(int (&counts)[kIds], const SlotTable<const i64>& ids, const Chunks& chunks,
                               int* status) {
  const i64 begin = blockIdx.x * chunks.chunk_slots;
  const i64 end = min(begin + chunks.chunk_slots, chunks.slots);
  for_each_id<kIds, kTopk, kThreads, 8>(ids, begin, end, status, [&](u32, int id) {
    if (id >= 0) atomicAdd(&counts[id], 1);
  });
  __syncthreads();
}

/// A float result is the count times `factor`.
template <class Out, int kIds>
CUKILN_DEVICE void write_counts(Out* out, const int (&counts)[kIds], double factor) {
  for (int id = threadIdx.x; id < kIds; id += blockDim.x) {
    out[id] = kSameType<Out, int> ? Out(counts[id]) : Out(counts[id] * factor);
  }
}

template <int kIds, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    count_by_block(SlotTable<const i64> ids, Chunks chunks, int* status) {
  __shared__ int counts[kIds];
  clear(counts);
  wait_for_earlier_kernels();
  let_next_kernel_start();
  __syncthreads();
  count_chunk<kIds, kTopk, kThreads>(counts, ids, chunks, status);
  write_counts(chunks.table + blockIdx.x * kIds, counts, 1);
}

template <class Out, int kIds, int kThreads>
__global__ void __launch_bounds__(kThreads) sum_counts(Chunks chunks, Out* out, double factor) {
  __shared__ int counts[kIds];
  clear(counts);
  __syncthreads();
  wait_for_earlier_kernels();
  let_next_kernel_start();
  sum_block_counts<kIds, kThreads>(chunks, 0, [&](int id, int all, int) { atomicAdd(&counts[id], all); });
  __syncthreads();
  write_counts(out, counts, factor);
}

/// The grid is one cluster, or one block where there are no clusters.
template <class Out, int kIds, int kTopk, int kThreads>
__global__ void __launch_bounds__(kThreads)
    count_in_cluster(SlotTable<const i64> ids, Chunks chunks, Out* out, double factor, int* status) {
  __shared__ int counts[kIds];
  clear(counts);
#if CUKILN_ARCH >= 900
  cluster_arrive();
#endif
  wait_for_earlier_kernels();
  let_next_kernel_start();
  __syncthreads();
  count_chunk<kIds, kTopk, kThreads>(counts, ids, chunks, status);
#if CUKILN_ARCH >= 900
  cluster_wait();
  if (blockIdx.x != 0) {
    for (int id = threadIdx.x; id < kIds; id += kThreads) add_in_cluster_block(0, &counts[id], counts[id]);
  }
  cluster_arrive();
  if (blockIdx.x != 0) return;
  cluster_wait();
#endif
  write_counts(out, counts, factor);
}
