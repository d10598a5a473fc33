// Embedding rows for each token's n-grams, in every layer and table.
//
// A thread makes one index. The launch and one trip to memory bound the speed.
#include <cukiln/device/faults.cuh>

using namespace cukiln;

template <int kLongest, int kTables, int kThreads>
__global__ void __launch_bounds__(kThreads)
    engram_hash(const int* __restrict__ ids, i64 ids_stride, const u64* __restrict__ multipliers,
                const int* __restrict__ vocab_sizes, const int* __restrict__ offsets, int* __restrict__ out,
                const u8* __restrict__ mask, i64 tokens, FaultSink faults) {
  constexpr int kColumns = (kLongest - 1) * kTables;
  const int layer = blockIdx.y;
  const i64 token = u64(global_thread_index()) / kColumns;
  const int column = u64(global_thread_index()) % kColumns;
  if (token >= tokens) return;
  const bool is_masked = mask != nullptr && mask[token] != 0;
  const int stated_size = vocab_sizes[layer * kColumns + column];
  const u32 size = max(stated_size, 1);
  const u32 offset = offsets[layer * kColumns + column];

  u64 hash = 0;
#pragma unroll
  for (int i = 0; i < kLongest; ++i) {
    const u64 product = u64(i64{ids[token * ids_stride + i]}) * multipliers[layer * kLongest + i];
    if (i <= column / kTables + 1) hash ^= product;
  }
  // The floored remainder of a negative hash mirrors that of its complement.
  const bool negative = i64(hash) < 0;
  const u32 remainder = (negative ? ~hash : hash) % size;
  out[(layer * tokens + token) * kColumns + column] =
      is_masked ? -1 : (negative ? size - 1 - remainder : remainder) + offset;
  if (stated_size < 1) report(faults, FaultCause::bad_size);
}
