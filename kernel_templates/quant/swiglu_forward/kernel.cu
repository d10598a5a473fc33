// SwiGLU, an optional routing weight, and quantisation by groups of columns, with the activation kept in f32.
//
// Work maps to threads as in per_token_cast.cu. Rows without an expert are neither read nor written. Memory
// bounds the speed, with the exact exponential and division taking over half of the issue slots.
#include "quant/row_quantiser.cuh"
#include "quant/swiglu.cuh"

using namespace cukiln;

template <class Run, bool kWeighted>
struct WeightedRun {
  Run activation;
  float weight;
  /// As it was given, to be checked when all else is done.
  int slot;
};

template <class Run, bool kWeighted>
CUKILN_DEVICE auto evaluate(const WeightedRun<Run, kWeighted>& run) {
  const auto values = run.activation.values();
  return FloatRun<sizeof values / sizeof(float)>::of(kWeighted ? multiply(values, run.weight) : values);
}

template <class Activation, bool kWeighted, bool kSkips, bool kCounts_>
struct Routed : RoutedData<Activation, RoutingWeights> {
  static constexpr bool kCounts = kCounts_, kHasSlots = kWeighted;
  using Data = RoutedData<Activation, RoutingWeights>;
  using Data::activation, Data::routing, Data::pos_to_expert;

  CUKILN_DEVICE bool skips(int row) const { return kSkips && __ldg(pos_to_expert + row) < 0; }

  template <int kRun, int kRows>
  CUKILN_DEVICE auto fetch(Spot<kRun, kRows> spot) const {
    return WeightedRun<decltype(activation.fetch(spot)), kWeighted>{
        activation.fetch(spot), kWeighted ? routing.weight_of(routing.slot_of(spot.row)) : 1,
        kWeighted ? routing.pos_to_slot[spot.row] : -1};
  }
};

/// Counts gates above the limit, and linear terms above and below it.
template <int kThreads>
struct ClampCounter {
  int counts[3] = {};

  template <class Run>
  CUKILN_DEVICE void add(const Run& run) {
    counts[0] += count_beyond(run.gates.decoded(), run.limit);
    counts[1] += count_beyond(run.linears.decoded(), run.limit);
    counts[2] += count_beyond<true>(run.linears.decoded(), run.limit);
  }

  /// One atomic request for the block, since all blocks meet at the same address.
  CUKILN_DEVICE void add_to(unsigned long long* totals) const {
    __shared__ int by_warp[3][kThreads / kWarpSize];
#pragma unroll
    for (int kind = 0; kind < 3; ++kind)
      by_warp[kind][warp_index()] = __reduce_add_sync(kFullWarp, counts[kind]);
    __syncthreads();
    if (threadIdx.x >= 3) return;
    int sum = 0;
#pragma unroll
    for (const int count : by_warp[threadIdx.x]) sum += count;
    if (sum != 0) atomicAdd(totals + threadIdx.x, static_cast<unsigned long long>(sum));
  }
};

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    swiglu_forward_and_per_token_cast(Source source, Quantiser quantiser, int rows) {
  const Patch patch(rows);
  bool is_live[Patch::kRows];
  decltype(source.fetch(patch.spot(0))) runs[Patch::kRows] = {};
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    const bool is_skipped = source.skips(patch.spot(i).row);
    if (!is_skipped) runs[i] = source.fetch(patch.spot(i));
    is_live[i] = !is_skipped && patch.is_inside(i);
  }
  ClampCounter<Patch::kThreads> counter;
#pragma unroll
  for (int i = 0; i < Patch::kRows; ++i) {
    if (!__any_sync(kFullWarp, is_live[i])) continue;
    if (Source::kCounts && is_live[i]) counter.add(runs[i].activation);
    quantiser.template quantise_group<Patch::kRun>(evaluate(runs[i]), patch.row + i, patch.column,
                                                   is_live[i]);
  }
  if constexpr (Source::kCounts) counter.add_to(source.clamped_count);
#pragma unroll
  for (int i = 0; i < Patch::kRows && Source::kHasSlots; ++i) {
    if (is_live[i] && runs[i].slot >= source.routing.slots)
      report(source.routing.faults, FaultCause::bad_index);
  }
}

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    swiglu_forward_and_per_row_cast(Source source, Quantiser quantiser, int) {
  if (source.skips(blockIdx.x)) return;
  const bool is_bad = Source::kHasSlots && source.routing.has_bad_slot(blockIdx.x);
  ClampCounter<Patch::kThreads> counter;
  quantiser.template quantise_row<Patch::kRun, Patch::kThreads>(source, blockIdx.x, [&](const auto& run) {
    if constexpr (Source::kCounts) counter.add(run.activation);
  });
  if constexpr (Source::kCounts) counter.add_to(source.clamped_count);
  if (is_bad) report(source.routing.faults, FaultCause::bad_index);
}
