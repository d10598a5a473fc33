// The channels that one thread of a whole-sequence kernel carries along the tokens: a run.
//
// Both passes cut the work in two. A token is *inner* if its whole window lies in its own sequence. The
// *body* takes those in tiles, whatever sequences they belong to, and never meets a state. A sequence's
// *edge*, its first width - 1 tokens and its states, goes to one further thread for each run. Only that
// thread touches the state, so a pool can be updated in place.
#pragma once

#include <cukiln/device/convert.cuh>
#include <cukiln/device/global_store.cuh>
#include <cukiln/device/prefetch.cuh>

#include "common/logistic.cuh"
#include "conv/sequences.cuh"

namespace cukiln::conv {

/// A run of more than one channel is contiguous and aligned, in every tensor of tokens and in the weights.
template <class Element, class Weight, class State, int kTaps, bool kHasBias, bool kHasSilu, int kChannels>
struct Run {
  using T = Element;
  using Stored = Vector<T, kChannels>;
  using Wide = Vector<float, kChannels>;
  /// As one word, a run is not taken apart, and so not waited for, until it is used.
  using Word = detail::WordOf<Stored, 16>;
  static constexpr int kWidth = kTaps, kHistory = kTaps - 1, kSize = kChannels;
  static constexpr bool kBias = kHasBias, kSilu = kHasSilu;

  /// The latest values, the oldest first.
  struct Window {
    Wide at[kWidth];

    CUKILN_DEVICE void push(const Wide& latest) {
#pragma unroll
      for (int i = 0; i < kHistory; ++i) at[i] = at[i + 1];
      at[kHistory] = latest;
    }
  };

  /// A lane past the last channel stays for its warp's votes. It reads the first run, and writes nothing.
  bool is_live;
  int channel;
  Vector<Weight, kSize * kWidth> taps;
  Vector<Weight, kSize> bias{};

  /// The warps across all channels.
  static CUKILN_DEVICE u32 warps_of(const Convolution& conv) {
    return ceil_div(static_cast<u32>(conv.channels), kSize * kWarpSize);
  }

  CUKILN_DEVICE Run(const Convolution& conv, int warp) {
    constexpr int kAlignment = kSize == 1 ? sizeof(Weight) : 16;
    const int first = (warp * kWarpSize + lane_index()) * kSize;
    is_live = first < conv.channels;
    channel = is_live ? first : 0;
    taps = load<kSize * kWidth, kAlignment>(static_cast<const Weight*>(conv.weights.taps) + channel * kWidth);
    if (kBias) bias = load<kSize, kAlignment>(static_cast<const Weight*>(conv.weights.bias) + channel);
  }

  static CUKILN_DEVICE Word read_if(bool exists, const T* source) {
    return exists ? *reinterpret_cast<const Word*>(source) : Word{};
  }
  static CUKILN_DEVICE Wide values_of(const Word& word) { return widen(bit_cast<Stored>(word)); }

  CUKILN_DEVICE T* address(const Tokens& tensor, int row, int token) const {
    return static_cast<T*>(tensor.data) + row * tensor.batch_stride + token * tensor.token_stride +
           channel * (kSize == 1 ? tensor.channel_stride : 1);
  }
  CUKILN_DEVICE State& in_state(const FilterStates& states, i64 slot, int column, int i) const {
    return static_cast<State*>(
        states.data)[slot * states.slot_stride + (channel + i) * states.channel_stride +
                     column * states.column_stride];
  }
  CUKILN_DEVICE Wide read_state(const FilterStates& states, i64 slot, int column) const {
    Wide values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) values[i] = in_state(states, slot, column, i);
    return values;
  }
  CUKILN_DEVICE void write_state(const FilterStates& states, i64 slot, int column, const Wide& values) const {
#pragma unroll
    for (int i = 0; i < kSize; ++i) in_state(states, slot, column, i) = State(values[i]);
  }

  /// At a position of a sequence. Negative ones lie in its state.
  CUKILN_DEVICE Wide input(const Convolution& conv, const Sequence& sequence, const FilterStates& states,
                           i64 slot, int position) const {
    if (position >= 0) return widen(load<kSize>(address(conv.x, sequence.row, sequence.begin + position)));
    return states.data != nullptr && slot >= 0 ? read_state(states, slot, states.columns + position) : Wide{};
  }

  /// An edge reads its tokens one after the other, and should not wait for device memory each time.
  CUKILN_DEVICE void prefetch(const Tokens& tensor, const Sequence& sequence, int first, int count) const {
#pragma unroll 1
    for (int position = max(first, 0); position < min(first + count, sequence.length); ++position)
      prefetch_to_l2(address(tensor, sequence.row, sequence.begin + position));
  }

  /// Before the activation.
  CUKILN_DEVICE Wide sum(const Window& inputs) const {
    const auto weights = widen(taps);
    Wide sums = widen(bias);
#pragma unroll
    for (int i = 0; i < kSize * kWidth; ++i)
      sums[i / kWidth] = __fmaf_rn(weights[i], inputs.at[i % kWidth][i / kWidth], sums[i / kWidth]);
    return sums;
  }
};

}  // namespace cukiln::conv
