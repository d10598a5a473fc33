// Finds the tokens of each stretch of packed sequences, and zeroes the gradients of tokens in no sequence.
//
// A block has one stretch and the 64 tokens of the same number. The latency of a binary search bounds it.
#include "delta/bwd/arguments.cuh"
#include "delta/stretches.cuh"

using namespace cukiln;
using namespace cukiln::delta;

CUKILN_DEVICE Stretch find_stretch(const Problem& problem, int index) {
  int sequence = 0;
  for (int step = 1 << (31 - __clz(problem.sequences)); step > 0; step /= 2) {
    const int later = sequence + step;
    if (later < problem.sequences && first_stretch_of(problem, later, span_of(problem, later)) <= index)
      sequence = later;
  }
  const Span span = span_of(problem, sequence);
  const i64 first = span.begin + (index - first_stretch_of(problem, sequence, span)) * kStretchTokens;
  if (first < span.begin || first >= span.end) return {};
  return {0, int(first), smaller(span.end - first, kStretchTokens)};
}

template <class T, int kChannels>
CUKILN_DEVICE void zero_token(const Rows& rows, int token, int heads) {
  constexpr int kRun = smaller(kChannels, 16 / sizeof(T)), kRuns = kChannels / kRun;
  for (int run = threadIdx.x; run < heads * kRuns; run += kTableThreads)
    store(row_of<T>(rows, 0, token, run / kRuns) + run % kRuns * kRun, Vector<T, kRun>{});
}

template <int kHead, int kGates, class G, class Beta>
__global__ void __launch_bounds__(kTableThreads)
    delta_table(const __grid_constant__ Problem problem, const __grid_constant__ Gradients gradients) {
  const bool has_sequences = problem.sequences > 0;
  if (threadIdx.x == 0 && blockIdx.x < gradients.stretches)
    gradients.table[blockIdx.x] = has_sequences ? find_stretch(problem, blockIdx.x) : Stretch{};
  const int begin = has_sequences ? span_of(problem, 0).begin : 0;
  const int end = has_sequences ? span_of(problem, problem.sequences - 1).end : 0;
  const i64 first = i64{blockIdx.x} * kStretchTokens;
  const int heads = problem.value_heads, key_heads = gradients.key_heads;
  for (i64 token = first; token < min(first + kStretchTokens, i64{problem.tokens}); ++token) {
    if (token >= begin && token < end) continue;
    zero_token<u16, kHead>(gradients.q, token, key_heads);
    zero_token<u16, kHead>(gradients.k, token, key_heads);
    zero_token<u16, kHead>(gradients.v, token, heads);
    zero_token<G, kGates>(gradients.g, token, heads);
    zero_token<Beta, 1>(gradients.beta, token, heads);
  }
}
