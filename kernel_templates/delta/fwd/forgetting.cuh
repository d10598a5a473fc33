// Whether a head forgets so fast that a piece can start from the window before it alone.
//
// The true state there is S P + R, where P and R are the window's transition and what it builds from zero.
// While beta |k|^2 is between 0 and 2 and no decay exceeds 1, no step lengthens a row of S but by what it
// writes. So after T tokens an entry of S P is at most D (T + 1) `largest` `leak`. A head forgets if, in
// every row and window, that is under the f32 rounding of R's mean entry. Any other step, and any NaN, counts
// as an endless `largest`.
#pragma once

#include "delta/problem.cuh"

namespace cukiln::delta {

constexpr u32 kEndless = 0x7FFFFFFF;

/// Orders as the magnitude does, with NaN last.
CUKILN_DEVICE u32 magnitude_bits(float value) { return __float_as_uint(value) & kEndless; }

CUKILN_DEVICE Evidence& evidence_of(const Problem& problem, const Schedule& schedule, int split, int head) {
  return schedule.evidence[i64{split} * problem.value_heads + head];
}

/// Once the survey has run: whether the windows can still be of use.
CUKILN_DEVICE bool may_forget(const Evidence& evidence) { return evidence.largest[0] != kEndless; }

/// The whole warp must call it.
template <int kHead>
CUKILN_DEVICE bool forgets(const Problem& problem, const Schedule& schedule, int sequence, int split,
                           int head) {
  if (schedule.window_tokens == 0) return false;
  const Evidence& evidence = evidence_of(problem, schedule, split, head);
  const Span span = span_of(problem, sequence);
  constexpr u32 kLeastNormal = 0x00800000;
  // The bound on S P for a `largest` of 1, in units of rounding.
  const float leak =
      __uint_as_float(max(evidence.leak, kLeastNormal)) * (0x1p24F * kHead) * (span.end - span.begin + 1.0F);
  bool holds = true;
#pragma unroll
  for (int row = 0; row < kHead; row += kWarpSize) {
    holds &= leak * __uint_as_float(evidence.largest[row + lane_index()]) <=
             __uint_as_float(~evidence.inverted_least[row + lane_index()]);
  }
  return __all_sync(kFullWarp, holds);
}

}  // namespace cukiln::delta
