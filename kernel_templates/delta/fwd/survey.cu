// Bounds the size of the state in heads that may forget, as forgetting.cuh needs.
//
// `parts` blocks share one head of a piece, and neighbouring lanes share a token. It reads k, v, g
// and beta once, and that bounds the speed. Maxima meet in atomics, whose order changes nothing.
#include <cukiln/device/convert.cuh>
#include <cukiln/device/reduce.cuh>
#include "delta/fwd/forgetting.cuh"

using namespace cukiln;
using namespace cukiln::delta;

/// A guess from a piece's last tokens that one channel outlasts the window, which spares such heads all
/// further trial. A wrong guess only costs time.
template <int kHead, Gate kGate, bool kScalarGate, class G>
CUKILN_DEVICE bool looks_slow(const Problem& problem, const Schedule& schedule, int batch, int end, int head,
                              int channel) {
  const int place = kScalarGate ? head : head * kHead + channel;
  const float bias = problem.dt_bias != nullptr ? problem.dt_bias[place] : 0;
  const float a = __expf(a_log_of(problem, head));
  float sum = 0;
#pragma unroll
  for (int back = 1; back <= kChunkTokens; ++back)
    sum += log_decay_of<kGate>(float(row_of<G>(problem.g, batch, end - back, head)[channel]) + bias, a,
                               problem.lower_bound);
  return sum * kLog2E * (schedule.window_tokens / kChunkTokens) > -24;
}

template <int kHead, Gate kGate, bool kScalarGate, class T, class G, class Beta, class State,
          bool kValueFirst>
__global__ void __launch_bounds__(kSurveyThreads, kSurveyBlocksPerSm)
    delta_survey(const __grid_constant__ Problem problem, const __grid_constant__ Schedule schedule,
                 int parts) {
  constexpr int kRun = 8, kTokenLanes = kHead / kRun, kTokensAtOnce = kSurveyThreads / kTokenLanes;
  constexpr int kGates = kScalarGate ? 1 : kRun;
  // More would spill.
  constexpr int kPassesAtOnce = kGates * sizeof(G) > 16 ? 2 : 4;
  __shared__ u32 block_largest[kHead];

  wait_for_earlier_kernels();
  let_next_kernel_start();
  const int head = blockIdx.x % problem.value_heads;
  const int index = blockIdx.x / problem.value_heads / parts;
  if (index >= schedule.counters->summaries.segments) return;
  const Segment segment = schedule.summary_segments[index];
  const Span span = span_of(problem, segment.sequence);
  const int offset = blockIdx.x / problem.value_heads % parts * kSurveyTokens;
  Evidence& evidence = evidence_of(problem, schedule, segment.split, head);
  if (offset >= segment.end - segment.begin) return;
  if (threadIdx.x < kHead) block_largest[threadIdx.x] = 0;
  const bool is_slow =
      threadIdx.x < (kScalarGate ? 1 : kHead) &&
      looks_slow<kHead, kGate, kScalarGate, G>(problem, schedule, span.batch, segment.end, head, threadIdx.x);
  if (__syncthreads_or(is_slow)) {
    if (threadIdx.x == 0) atomicMax(&evidence.largest[0], kEndless);
    return;
  }

  const int key_head = head / problem.value_heads_per_key_head;
  const int channel = threadIdx.x % kTokenLanes * kRun;
  u32 largest[kRun] = {};
  bool is_tame = true;
  for (int first = segment.begin + offset; first < segment.end; first += parts * kSurveyTokens) {
#pragma unroll kPassesAtOnce
    for (int pass = 0; pass < kSurveyTokens / kTokensAtOnce; ++pass) {
      // A repeated token changes no maximum.
      const int token = smaller(first + pass * kTokensAtOnce + threadIdx.x / kTokenLanes, segment.end - 1);
      const auto k = widen(load<kRun>(row_of<T>(problem.k, span.batch, token, key_head) + channel));
      const auto v = widen(load<kRun>(row_of<T>(problem.v, span.batch, token, head) + channel));
      const auto g =
          widen(load<kGates>(row_of<G>(problem.g, span.batch, token, head) + (kScalarGate ? 0 : channel)));
      const float beta = activate_beta(problem, *row_of<Beta>(problem.beta, span.batch, token, head));
      float squares = 0;
#pragma unroll
      for (const float key : k.items) squares += key * key;
      squares = reduce_lanes<kTokenLanes>(squares, Sum{});
      is_tame &= isfinite(squares);
      if (problem.normalises) squares = 1;
      is_tame &= beta >= 0 && beta * squares <= 2;
#pragma unroll
      for (const float gate : g.items) is_tame &= kGate == Gate::activated ? gate <= 0 : !isnan(gate);
      // The root of `squares` is at most this.
      const float weight = beta * fmaxf(squares, 1);
#pragma unroll
      for (int i = 0; i < kRun; ++i) largest[i] = max(largest[i], magnitude_bits(weight * v[i]));
    }
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) atomicMax(&block_largest[channel + i], is_tame ? largest[i] : kEndless);

  const State* const initial = state_of<State, kHead>(problem.initial, segment.sequence, head);
  if (segment.begin + offset == span.begin && initial != nullptr) {
    // A thread's elements all lie in one row.
    constexpr int kRowThreads = kSurveyThreads / kHead;
    const int row = threadIdx.x % kHead;
    u32 held = 0;
#pragma unroll 16
    for (int key = threadIdx.x / kHead; key < kHead; key += kRowThreads)
      held = max(held, magnitude_bits(initial[kValueFirst ? row * kHead + key : key * kHead + row]));
    atomicMax(&block_largest[row], held);
  }
  __syncthreads();
  if (threadIdx.x < kHead) atomicMax(&evidence.largest[threadIdx.x], block_largest[threadIdx.x]);
}
