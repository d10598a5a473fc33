// Turns the sequences of a call into segments: long ones are cut into pieces, and all are put in order of
// falling length, so that the blocks of `delta_chunks` finish together.
//
// One block, a thread for each sequence, and a counting sort. It reads so little that latency bounds it.
// Atomics decide where a segment is listed, which no result depends on.
#include "delta/problem.cuh"

using namespace cukiln;
using namespace cukiln::delta;

/// Eight classes to each doubling of the length; the longest come first.
CUKILN_DEVICE int class_of(int tokens) {
  const u32 exponent_and_three_bits = __float_as_uint(tokens + 1.0F) >> 20;
  return kScheduleThreads - 1 - (exponent_and_three_bits - (127 << 3));
}

CUKILN_DEVICE int pieces_wanted(const Schedule& schedule, int tokens) {
  const int pieces = schedule.max_pieces == 0 ? 1 : ceil_div(i64{tokens}, schedule.piece_tokens);
  return pieces > 2 ? pieces : 1;
}

/// Pieces are whole chunks, as equal as can be.
CUKILN_DEVICE int piece_begin(const Span& span, int piece, int pieces) {
  const i64 chunks = ceil_div(span.end - span.begin, kChunkTokens);
  return smaller(span.begin + chunks * piece / pieces * kChunkTokens, span.end);
}

/// By one warp.
CUKILN_DEVICE void place_intermediates(const Problem& problem, long* firsts, int intermediate_tokens) {
  i64 before = 0;
  for (int first = 0; first < problem.sequences; first += kWarpSize) {
    const int sequence = first + lane_index();
    const Span span = sequence < problem.sequences ? span_of(problem, sequence) : Span{};
    const i64 own = ceil_div(i64{span.end - span.begin}, intermediate_tokens);
    i64 end = own;
#pragma unroll
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const i64 earlier = __shfl_up_sync(kFullWarp, end, distance);
      if (lane_index() >= distance) end += earlier;
    }
    if (sequence < problem.sequences) firsts[sequence] = before + end - own;
    before += __shfl_sync(kFullWarp, end, kWarpSize - 1);
  }
}

__global__ void __launch_bounds__(kScheduleThreads)
    delta_schedule(const __grid_constant__ Problem problem, const __grid_constant__ Schedule schedule,
                   int intermediate_tokens, bool is_reverse) {
  __shared__ int class_sizes[kScheduleThreads];
  __shared__ int class_cursors[kScheduleThreads];
  __shared__ unsigned long long all_pieces_wanted, all_splits_wanted;
  __shared__ int segments, pieces_given, summaries, splits;
  let_next_kernel_start();
  const auto for_each_sequence = [&](auto visit) {
    __syncthreads();
    for (int sequence = threadIdx.x; sequence < problem.sequences; sequence += kScheduleThreads) {
      const Span span = span_of(problem, sequence);
      visit(sequence, span, pieces_wanted(schedule, span.end - span.begin));
    }
    __syncthreads();
  };
  class_sizes[threadIdx.x] = 0;
  if (threadIdx.x == 0)
    all_pieces_wanted = all_splits_wanted = segments = pieces_given = summaries = splits = 0;

  for_each_sequence([&](int, const Span&, int pieces) {
    if (pieces == 1) return;
    atomicAdd(&all_pieces_wanted, pieces);
    atomicAdd(&all_splits_wanted, 1);
  });
  // Only offsets that make sequences overlap can ask for more than the workspace holds.
  const bool splits_fit =
      all_pieces_wanted <= schedule.max_pieces && all_splits_wanted <= schedule.max_split_sequences;

  for_each_sequence([&](int, const Span& span, int wanted) {
    const int pieces = splits_fit ? wanted : 1;
    atomicAdd(&class_sizes[class_of((span.end - span.begin) / pieces)], pieces);
    atomicAdd(&segments, pieces);
  });
  if (class_sizes[threadIdx.x] != 0) {
    int before = 0;
#pragma unroll 16
    for (int longer = 0; longer < threadIdx.x; ++longer) before += class_sizes[longer];
    class_cursors[threadIdx.x] = before;
  }

  for_each_sequence([&](int sequence, const Span& span, int wanted) {
    const int pieces = splits_fit ? wanted : 1;
    const int place = atomicAdd(&class_cursors[class_of((span.end - span.begin) / pieces)], pieces);
    if (pieces == 1) {
      schedule.output_segments[place] = {sequence, span.begin, span.end, -1};
      return;
    }
    const int first_piece = atomicAdd(&pieces_given, pieces);
    const int first_summary = atomicAdd(&summaries, pieces - 1);
    const int split = atomicAdd(&splits, 1);
    schedule.split_sequences[split] = {sequence, first_piece, pieces};
    for (int piece = 0, begin = span.begin; piece < pieces; ++piece) {
      const int turn = is_reverse ? pieces - 1 - piece : piece;
      const Segment segment{sequence, begin, piece_begin(span, piece + 1, pieces), first_piece + turn, split};
      schedule.output_segments[place + turn] = segment;
      if (turn + 1 < pieces) schedule.summary_segments[first_summary + turn] = segment;
      begin = segment.end;
    }
  });
  if (threadIdx.x == 0) *schedule.counters = {{segments, 0}, {summaries, 0}, {summaries, 0}, splits};

  const i64 heads = schedule.window_tokens == 0 ? 0 : i64{splits} * problem.value_heads;
  for (i64 word = threadIdx.x; word < heads * (sizeof(Evidence) / sizeof(u32)); word += kScheduleThreads)
    reinterpret_cast<u32*>(schedule.evidence)[word] = 0;
  if (intermediate_tokens != 0 && warp_index() == 0)
    place_intermediates(problem, schedule.first_intermediates, intermediate_tokens);
}
