// Turns the sequences of a call into segments: long ones are cut into pieces, and all are put in order of
// falling length, so that the blocks of `kda_chunks` finish together.
//
// One block, a thread for each sequence, and a counting sort. It reads so little that latency bounds it.
// Atomics decide where a segment is listed, which no result depends on.
#include "kda/problem.cuh"

using namespace cukiln;
using namespace cukiln::kda;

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

__global__ void __launch_bounds__(kScheduleThreads)
    kda_schedule(const __grid_constant__ Problem problem, const __grid_constant__ Schedule schedule) {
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
    schedule.split_sequences[atomicAdd(&splits, 1)] = {sequence, first_piece, pieces};
    for (int piece = 0, begin = span.begin; piece < pieces; ++piece) {
      const Segment segment{sequence, begin, piece_begin(span, piece + 1, pieces), first_piece + piece};
      schedule.output_segments[place + piece] = segment;
      if (piece + 1 < pieces) schedule.summary_segments[first_summary + piece] = segment;
      begin = segment.end;
    }
  });
  if (threadIdx.x == 0) *schedule.counters = {{segments, 0}, {summaries, 0}, splits};
}
