// One channel of a short causal convolution, a token at a time, with its state updated in place.
#pragma once

#include <cukiln/device/vector.cuh>

#include "common/filter_arguments.cuh"
#include "common/logistic.cuh"

namespace cukiln {

/// A channel's first column.
template <class State>
CUKILN_DEVICE State* filter_state_of(const FilterStates& states, i64 slot, int channel) {
  return static_cast<State*>(states.data) + slot * states.slot_stride + channel * states.channel_stride;
}

/// Values stay as they were loaded, so that nothing waits for them before `step`. State holds any input
/// exactly.
template <class Weight, class State, int kWidth, bool kSilu>
struct FilterStep {
  Weight taps[kWidth];
  Weight bias;
  /// The latest inputs. Before the first step, the oldest is unset.
  State window[kWidth];

  /// Whether a state holds what a sequence reads after `accepted` drafts, and what its new drafts write.
  static CUKILN_DEVICE bool has_room(const FilterStates& states, i64 accepted, int tokens) {
    return max(accepted, i64{tokens}) <= states.columns - (kWidth - 2);
  }
  static CUKILN_DEVICE State* state_of(const FilterStates& states, i64 slot, int channel) {
    return filter_state_of<State>(states, slot, channel);
  }

  CUKILN_DEVICE void read_weights(const FilterWeights& weights, int channel) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) taps[i] = static_cast<const Weight*>(weights.taps)[channel * kWidth + i];
    bias = weights.bias != nullptr ? static_cast<const Weight*>(weights.bias)[channel] : Weight{};
  }

  CUKILN_DEVICE void read_state(const FilterStates& states, const State* state, bool has_drafts,
                                int accepted) {
    const int first = has_drafts ? accepted - 1 : states.columns - (kWidth - 1);
#pragma unroll
    for (int i = 1; i < kWidth; ++i) window[i] = state[(first + i - 1) * states.column_stride];
  }

  template <class T>
  CUKILN_DEVICE float step(T input) {
#pragma unroll
    for (int i = 1; i < kWidth; ++i) window[i - 1] = window[i];
    window[kWidth - 1] = State(input);
    float sum = bias;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sum = __fmaf_rn(taps[i], window[i], sum);
    return kSilu ? logistic<true>(sum).value : sum;
  }

  /// After each step. Drafts leave what follows the token at `position` from that column on; otherwise the
  /// whole state moves up by one.
  CUKILN_DEVICE void write_state(const FilterStates& states, State* state, bool has_drafts,
                                 int position) const {
    const int oldest = has_drafts ? position - 1 : states.columns - kWidth;
#pragma unroll 1
    for (int column = 0; !has_drafts && column < oldest; ++column)
      state[column * states.column_stride] = state[(column + 1) * states.column_stride];
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      if (i > 0 || oldest >= 0) state[(oldest + i) * states.column_stride] = window[i];
    }
  }
};

}  // namespace cukiln
