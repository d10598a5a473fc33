// SwiGLU, an optional routing weight, and quantisation by groups of columns or a plain result, with the
// activation kept in f32.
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

template <class Activation, Weighting kWeighting, Padding kPadding, bool kCounts_>
struct Routed : RoutedData<Activation, RoutingWeights, ExpertRows> {
  static constexpr bool kCounts = kCounts_, kHasSlots = kWeighting == Weighting::by_slot,
                        kHasPadding = kPadding != Padding::none;
  using Data = RoutedData<Activation, RoutingWeights, ExpertRows>;
  using Data::activation, Data::routing, Data::experts, Data::pos_to_expert;

  CUKILN_DEVICE bool skips(int row) const {
    if constexpr (kPadding == Padding::by_ends) return experts.is_padding(row);
    return kPadding == Padding::by_expert && __ldg(pos_to_expert + row) < 0;
  }
  CUKILN_DEVICE void check_ends(int rows) const {
    if (kPadding == Padding::by_ends && blockIdx.x == 0) experts.check(rows);
  }

  template <int kRun, int kRows>
  CUKILN_DEVICE auto fetch(Spot<kRun, kRows> spot) const {
    WeightedRun<decltype(activation.fetch(spot)), kWeighting != Weighting::none> run{activation.fetch(spot),
                                                                                     1, -1};
    if constexpr (kWeighting == Weighting::by_row) run.weight = experts.weight_of(spot.row);
    if constexpr (kHasSlots)
      run.slot = routing.pos_to_slot[spot.row],
      run.weight = routing.weight_of(run.slot < routing.slots ? run.slot : -1);
    return run;
  }
};

/// In place of a quantiser.
template <class Out>
struct PlainWriter : Out {
  template <int kRun, class Run>
  CUKILN_DEVICE void quantise_group(const Run& run, int row, int column, bool is_inside) const {
    if (is_inside) Out::write(row, column, run.values());
  }
};

/// Counts gates above the limit, linear terms above and below it, and all gates.
template <int kThreads>
struct ClampCounter {
  int counts[4] = {};

  template <class Run>
  CUKILN_DEVICE void add(const Run& run, int gates) {
    counts[3] += gates;
    counts[0] += count_beyond(run.gates.decoded(), run.limit);
    counts[1] += count_beyond(run.linears.decoded(), run.limit);
    counts[2] += count_beyond<true>(run.linears.decoded(), run.limit);
  }

  /// One atomic request for the block, since all blocks meet at the same address.
  CUKILN_DEVICE void add_to(unsigned long long* totals, int kinds) const {
    __shared__ int by_warp[4][kThreads / kWarpSize];
#pragma unroll
    for (int kind = 0; kind < 4; ++kind)
      by_warp[kind][warp_index()] = __reduce_add_sync(kFullWarp, counts[kind]);
    __syncthreads();
    if (threadIdx.x >= kinds) return;
    int sum = 0;
#pragma unroll
    for (const int count : by_warp[threadIdx.x]) sum += count;
    if (sum != 0) atomicAdd(totals + threadIdx.x, static_cast<unsigned long long>(sum));
  }
};

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    swiglu_forward(Source source, Quantiser quantiser, int rows) {
  const Patch patch(rows);
  source.check_ends(rows);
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
    // A needless branch here would put the loads of a row behind that of its weight.
    if (Source::kHasPadding && !__any_sync(kFullWarp, is_live[i])) continue;
    if (Source::kCounts && is_live[i])
      counter.add(runs[i].activation, min(Patch::kRun, Patch::kColumns - patch.column));
    quantiser.template quantise_group<Patch::kRun>(evaluate(runs[i]), patch.row + i, patch.column,
                                                   is_live[i]);
  }
  if constexpr (Source::kCounts) counter.add_to(source.clamped_count, source.counters);
#pragma unroll
  for (int i = 0; i < Patch::kRows && Source::kHasSlots; ++i) {
    if (is_live[i] && runs[i].slot >= source.routing.slots)
      report(source.routing.faults, FaultCause::bad_index);
  }
}

template <class Source, class Quantiser, class Patch>
__global__ void __launch_bounds__(Patch::kThreads)
    swiglu_forward_and_per_row_cast(Source source, Quantiser quantiser, int rows) {
  source.check_ends(rows);
  if (source.skips(blockIdx.x)) return;
  const bool is_bad = Source::kHasSlots && source.routing.has_bad_slot(blockIdx.x);
  ClampCounter<Patch::kThreads> counter{{0, 0, 0, threadIdx.x == 0 ? Patch::kColumns : 0}};
  quantiser.template quantise_row<Patch::kRun, Patch::kThreads>(source, blockIdx.x, [&](const auto& run) {
    if constexpr (Source::kCounts) counter.add(run.activation, 0);
  });
  if constexpr (Source::kCounts) counter.add_to(source.clamped_count, source.counters);
  if (is_bad) report(source.routing.faults, FaultCause::bad_index);
}
