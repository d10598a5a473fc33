// The convolution of `fused_fwd`, which a preparing warp applies to its chunk's q, k and v in place. Every
// rounding is that of `conv.causal_fwd`, so the results are the same to the bit.
#pragma once

#include <cukiln/device/convert.cuh>
#include "common/filter_step.cuh"
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

/// In the order of the convolution's channels.
enum Projection { kOfQueries, kOfKeys, kOfValues, kProjections };

/// A lane's channels of one of the three.
template <class C>
class ChunkFilter {
 public:
  using T = typename C::T;
  using Weight = typename C::Filter::Weight;
  static constexpr int kOwn = C::kHead / kWarpSize, kWidth = C::Filter::kWidth, kHistory = kWidth - 1;
  using Stored = Vector<T, kOwn>;
  using Wide = Vector<float, kOwn>;

  /// Starts its loads, and waits for none.
  CUKILN_DEVICE ChunkFilter(const Problem& problem, const Filtering& filtering, const ChunkHeader& header,
                            int projection) {
    const Source source(problem, filtering, header, projection);
    const FilterWeights& weights = filtering.weights;
    taps_ = load<kWidth * kOwn / kWordWeights, kOwn * sizeof(Weight)>(
        reinterpret_cast<const u32*>(static_cast<const Weight*>(weights.taps) + source.channel * kWidth));
    if constexpr (C::Filter::kHasBias) {
      bias_ = load<kOwn / kWordWeights>(
          reinterpret_cast<const u32*>(static_cast<const Weight*>(weights.bias) + source.channel));
    }
#pragma unroll
    for (int i = 0; i < kHistory; ++i)
      earlier_[i] = source.words(larger(header.first_token - kHistory + i, 0));
  }

  CUKILN_DEVICE void apply(const Problem& problem, const Filtering& filtering, Stage<C>& stage,
                           int projection) const {
    constexpr int kAtOnce = 4;
    const ChunkHeader& header = stage.header;
    Wide window[kWidth];
#pragma unroll
    for (int i = 0; i < kHistory; ++i) window[i + 1] = widen(bit_cast<Stored>(earlier_[i]));
    // Chunks begin a multiple of their length into the sequence.
    if (header.first_token == header.origin.first_token) {
      const Source source(problem, filtering, header, projection);
#pragma unroll
      for (int i = 0; i < kHistory; ++i) window[i + 1] = source.at(header.first_token - kHistory + i);
    }
    const u32 byte = fresh_lane_index() * sizeof(Stored), panel = byte / 128;
    u8* const tile = projection == kOfValues ? stage.values[panel]
                                             : stage.keys_and_queries[panel][projection == kOfQueries];
    const auto place = [&](int token) {
      return reinterpret_cast<T*>(tile + swizzle128(token, byte % 128 / 16) + byte % 16);
    };
    const Weights weights = widened();
#pragma unroll 1
    for (int first = 0; first < kChunkTokens; first += kAtOnce) {
      Words given[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) given[i] = bit_cast<Words>(load<kOwn>(place(first + i)));
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i)
        store(place(first + i), weights.step(window, widen(bit_cast<Stored>(given[i]))));
    }
  }

  /// One token's result, from device memory alone.
  static CUKILN_DEVICE Stored of_token(const Problem& problem, const Filtering& filtering,
                                       const ChunkHeader& header, int projection, int token) {
    const Source source(problem, filtering, header, projection);
    const Weights weights = ChunkFilter(problem, filtering, header, projection).widened();
    Wide window[kWidth] = {};
    Stored result;
#pragma unroll 1
    for (int read = token - kHistory; read <= token; ++read) result = weights.step(window, source.at(read));
    return result;
  }

 private:
  /// As words, values are not taken apart, and so not waited for, until they are used.
  using Words = Vector<u32, sizeof(Stored) / 4>;
  static constexpr int kWordWeights = 4 / sizeof(Weight);

  struct Source {
    CUKILN_DEVICE Source(const Problem& problem, const Filtering& filtering, const ChunkHeader& header,
                         int projection)
        : problem(problem), filtering(filtering), header(header) {
      const int head = projection == kOfValues ? header.head : header.head / problem.value_heads_per_key_head;
      const int own = fresh_lane_index() * kOwn;
      const Rows& rows = projection == kOfQueries ? problem.q : projection == kOfKeys ? problem.k : problem.v;
      first = row_of<T>(rows, header.batch, 0, head) + own;
      token_stride = rows.token_stride;
      channel = (projection * filtering.key_heads + head) * C::kHead + own;
    }
    CUKILN_DEVICE Words words(int token) const {
      return load<sizeof(Stored) / 4>(reinterpret_cast<const u32*>(first + token * token_stride));
    }
    /// Tokens before the sequence lie in its state.
    CUKILN_DEVICE Wide at(int token) const {
      const int position = token - header.origin.first_token;
      if (position >= 0) return widen(bit_cast<Stored>(words(token)));
      const FilterStates& states = filtering.states;
      const i64 slot = states.data == nullptr ? -1 : slot_of(problem.initial, header.origin.sequence);
      Wide values{};
#pragma unroll
      for (int i = 0; i < kOwn && slot >= 0; ++i) {
        values[i] = filter_state_of<typename C::Filter::State>(
            states, slot, channel + i)[(states.columns + position) * states.column_stride];
      }
      return values;
    }

    const Problem& problem;
    const Filtering& filtering;
    const ChunkHeader& header;
    const T* first;
    i64 token_stride;
    int channel;
  };

  struct Weights {
    Vector<float, kOwn * kWidth> taps;
    Wide bias;

    CUKILN_DEVICE Stored step(Wide (&window)[kWidth], const Wide& latest) const {
#pragma unroll
      for (int i = 0; i < kHistory; ++i) window[i] = window[i + 1];
      window[kHistory] = latest;
      Wide sums = bias;
#pragma unroll
      for (int i = 0; i < kOwn * kWidth; ++i)
        sums[i / kWidth] = __fmaf_rn(taps[i], window[i % kWidth][i / kWidth], sums[i / kWidth]);
#pragma unroll
      for (float& sum : sums.items) sum = logistic<true>(sum).value;
      return narrow<T>(sums);
    }
  };

  CUKILN_DEVICE Weights widened() const {
    return {widen(bit_cast<Vector<Weight, kOwn * kWidth>>(taps_)),
            widen(bit_cast<Vector<Weight, kOwn>>(bias_))};
  }

  Vector<u32, kOwn * kWidth / kWordWeights> taps_;
  Vector<u32, kOwn / kWordWeights> bias_{};
  Words earlier_[kHistory];
};

template <class C>
CUKILN_DEVICE void convolve_chunk(Stage<C>& stage, const Problem& problem, const Filtering& filtering) {
  ChunkFilter<C> next(problem, filtering, stage.header, kOfQueries);
#pragma unroll 1
  for (int projection = 0; projection < kProjections; ++projection) {
    const ChunkFilter<C> filter = next;
    if (projection + 1 < kProjections) next = {problem, filtering, stage.header, projection + 1};
    filter.apply(problem, filtering, stage, projection);
  }
  __syncwarp();
}

}  // namespace cukiln::delta
