// A warp's 16 rows of the state, in f32 accumulators, and their ways to and from device memory. Rows are
// value channels, and never meet.
#pragma once

#include <cukiln/device/reduce.cuh>
#include "delta/fwd/forgetting.cuh"
#include "delta/fwd/products.cuh"

namespace cukiln::delta {

/// The same number in another register. An entry of the state that is also part of a wide load or store would
/// be copied out of the products' registers in every chunk.
CUKILN_DEVICE float apart(float value) { return __fmul_rn(value, 1); }

template <class C>
struct StateRows {
  using Operands = typename ChainProducts<C>::Operands;

  int warp;
  Vector<float, C::kHead / 2> state;

  template <class T = bf16>
  CUKILN_DEVICE Operands operands() const {
    Operands rounded;
#pragma unroll
    for (int i = 0; i < C::kHead / 4; ++i)
      rounded[i / 4][i % 4] = pack_pair<T>(state[2 * i], state[2 * i + 1]);
    return rounded;
  }

  template <bool kValueFirst, class T>
  CUKILN_DEVICE void store_state(T* destination) {
    const auto [row, channel] = corner();
    destination += offset_of<kValueFirst>(row, channel);
    for_each_pair([&](int i, int rows, int channels) {
      T* const first = destination + offset_of<kValueFirst>(rows, channels);
      const auto pair = narrow<T>(Vector<float, 2>{apart(state[i]), apart(state[i + 1])});
      if constexpr (kValueFirst) {
        store_global(first, pair);
      } else {
        first[0] = pair[0], first[C::kHead] = pair[1];
      }
    });
  }

  CUKILN_DEVICE int band() const { return C::rank() * C::kStateWarps + warp; }

  CUKILN_DEVICE void keep_for_stretch(void* record, const Operands& rounded) const {
    Blocks* const own =
        static_cast<StretchRecord<C::kHead, false>*>(record)->state[0][band()] + fresh_lane_index();
#pragma unroll
    for (int step = 0; step < C::kSteps; ++step)
      store_global(own[step * C::kSteps * kWarpSize].items, rounded[step]);
  }

  CUKILN_DEVICE void begin(Start start, const void* source) {
    if (!C::kSummary && start == Start::given_state) {
      load_state<C::kValueFirst>(static_cast<const typename C::State*>(source));
    } else if (!C::kSummary && start == Start::piece_state) {
      load_state<true>(static_cast<const float*>(source));
    } else {
      const float diagonal = C::kSummary && start == Start::identity ? 1 : 0;
      const auto [row, channel] = corner();
      const int below = row - channel;
      for_each_pair([&](int i, int rows, int channels) {
        state[i] = below == channels - rows ? diagonal : 0;
        state[i + 1] = below == channels - rows + 1 ? diagonal : 0;
      });
    }
  }

  CUKILN_DEVICE void deliver(const ChunkHeader& header) {
    if constexpr (!C::kSummary) {
      store_state<C::kValueFirst>(static_cast<typename C::State*>(header.destination));
    } else if (header.has_values) {
      store_state<true>(static_cast<float*>(header.destination));
      if (header.evidence != nullptr) note_sizes(*header.evidence);
    } else if (header.evidence != nullptr) {
      note_leak(*header.evidence);
    } else {
      // `delta_chain` wants the transition transposed.
      store_state<false>(static_cast<float*>(header.destination));
    }
  }

 private:
  /// The row and channel of state[0].
  struct Corner {
    int row, channel;
  };
  CUKILN_DEVICE Corner corner() const {
    const u32 lane = fresh_lane_index();
    return {C::rank() * C::kRows + 16 * warp + int(lane / 4), int(lane % 4 * 2)};
  }

  /// Calls `visit(i, rows, channels)` for each pair of neighbouring channels, state[i] and state[i + 1], with
  /// its distance from the corner.
  template <class Visit>
  static CUKILN_DEVICE void for_each_pair(Visit visit) {
#pragma unroll
    for (int i = 0; i < C::kHead / 2; i += 2) visit(i, i / 2 % 2 * 8, i / 4 * 8);
  }

  template <bool kValueFirst>
  static CUKILN_DEVICE int offset_of(int row, int channel) {
    return kValueFirst ? row * C::kHead + channel : channel * C::kHead + row;
  }

  template <bool kValueFirst, class T>
  CUKILN_DEVICE void load_state(const T* source) {
    const auto [row, channel] = corner();
    source += offset_of<kValueFirst>(row, channel);
    for_each_pair([&](int i, int rows, int channels) {
      const T* const first = source + offset_of<kValueFirst>(rows, channels);
      const auto pair = widen(kValueFirst ? load<2>(first) : Vector<T, 2>{first[0], first[C::kHead]});
      state[i] = apart(pair[0]), state[i + 1] = apart(pair[1]);
    });
  }

  CUKILN_DEVICE void note_sizes(Evidence& evidence) const {
    float means[2] = {};
#pragma unroll
    for (int i = 0; i < C::kHead / 2; ++i) means[i / 2 % 2] += fabsf(state[i]) * (1.0F / C::kHead);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const u32 mean = magnitude_bits(reduce_lanes<4>(means[half], Sum{}));
      if (lane_index() % 4 == 0) atomicMax(&evidence.inverted_least[corner().row + 8 * half], ~mean);
    }
  }

  CUKILN_DEVICE void note_leak(Evidence& evidence) const {
    u32 largest = 0;
#pragma unroll
    for (const float entry : state.items) largest = max(largest, magnitude_bits(apart(entry)));
    largest = __reduce_max_sync(kFullWarp, largest);
    if (lane_index() == 0) atomicMax(&evidence.leak, largest);
  }
};

}  // namespace cukiln::delta
