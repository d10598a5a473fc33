// Joins the partial results of the requests that mla_decode has cut.
//
// Each piece's slot stands for an equal part of its request's results, which a column of blocks shares, so
// the work is even however the requests were cut. Threads take four channels each, and where there are many
// pieces several take the same four. The order of the sums depends only on the number of pieces.
//
// Bound by the latency of L2.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/streaming.cuh>
#include "attention/mla_decode/results.cuh"

namespace cukiln::attention::mla {

constexpr int kRowQuads = kLatent / 4, kLoadsAtOnce = 4;

/// Of every `step`-th piece from `first`.
CUKILN_DEVICE Partial sum_pieces(const Problem& problem, const Split& split, int row, int quad, int first,
                                 int step) {
  Partial total;
#pragma unroll 1
  for (int piece = first; piece < split.pieces; piece += kLoadsAtOnce * step) {
    Partial loaded[kLoadsAtOnce];
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      if (piece + i * step >= split.pieces) continue;
      const float* const source = partial_row(problem, slot_of(problem, split, piece + i * step), row);
      const auto extras = load_past_l1<2>(source + kLatent);
      loaded[i] = {extras[0], extras[1], load_past_l1<4>(source + quad * 4)};
    }
#pragma unroll
    for (const Partial& partial : loaded) total.absorb(partial);
  }
  return total;
}

template <class Out>
CUKILN_DEVICE void merge_part(const Problem& problem, const Split& split, Partial* of_threads) {
  const int sharers_log2 = min(32 - __clz((split.pieces - 1) / kLoadsAtOnce), 5);
  const int quads_at_once = kMergeThreads >> sharers_log2, sharer = threadIdx.x / quads_at_once;
  const int quads = rows_of(problem) * kRowQuads;
  const int part = round_up(ceil_div(ceil_div(quads, split.pieces), int(gridDim.y)), 8);
  const i64 start = (i64{split.piece} * gridDim.y + blockIdx.y) * part;
  if (start >= quads) return;
  const int stop = min(int(start) + part, quads);

#pragma unroll 1
  for (int first = start; first < stop; first += quads_at_once) {
    const int own = first + threadIdx.x % quads_at_once, row = own / kRowQuads, quad = own % kRowQuads;
    Partial total = own < stop ? sum_pieces(problem, split, row, quad, sharer, 1 << sharers_log2) : Partial{};
#pragma unroll 1
    for (int threads = kMergeThreads / 2; threads >= quads_at_once; threads /= 2) {
      // Each round writes a range of its own, so one barrier serves it.
      if (threadIdx.x >= threads && threadIdx.x < 2 * threads) of_threads[threadIdx.x] = total;
      __syncthreads();
      if (threadIdx.x < threads) total.absorb(of_threads[threadIdx.x + threads]);
    }
    if (sharers_log2 != 0) __syncthreads();
    if (own >= stop || sharer != 0) continue;
    const float scale = result_scale(problem, total.weight);
#pragma unroll
    for (float& sum : total.sums.items) sum *= scale;
    store(row_in<Out>(problem, problem.out, split.request, row) + quad * 4, narrow<Out>(total.sums));
    if (quad == 0) write_lse(problem, split.request, row, total.largest, total.weight);
  }
}

}  // namespace cukiln::attention::mla

template <class Out>
__global__ void __launch_bounds__(cukiln::attention::mla::kMergeThreads)
    mla_merge(const __grid_constant__ cukiln::attention::mla::Problem problem) {
  using namespace cukiln;
  using namespace attention;
  __shared__ Vector<float, sizeof(Partial) / sizeof(float)> of_threads[mla::kMergeThreads];
  const auto split_in = [&](int slot) {
    return bit_cast<mla::Split>(load_past_l1<4>(reinterpret_cast<const int*>(problem.splits + slot)));
  };
  wait_for_earlier_kernels();
  // Read before it is known to be in use, to save a trip to memory.
  mla::Split split = split_in(blockIdx.x);
  const int slots = __ldcg(problem.slots_used);
  for (int slot = blockIdx.x; slot < slots; slot += gridDim.x) {
    if (slot != blockIdx.x) split = split_in(slot);
    if (split.pieces > 1) mla::merge_part<Out>(problem, split, reinterpret_cast<Partial*>(of_threads));
  }
}
