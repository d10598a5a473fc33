// The serial part of `delta_chunks`. A warp keeps 16 rows of the state in f32 accumulators; rows are value
// channels, and never meet. For each chunk, with tokens as columns:
//
//   W = V - S K;  U = beta (W + W corrections);  O = S Q + U scores;  S = S decay + U K
//
// In reverse, with the matrices transposed and D the state's gradient:
//
//   Y = D K + dO scores;  Z = Y + Y corrections;  D = D decay + dO Q - beta Z K
#pragma once

#include <cukiln/device/pairs.cuh>
#include "delta/fwd/forgetting.cuh"
#include "delta/fwd/precise.cuh"
#include "delta/fwd/products.cuh"

namespace cukiln::delta {

/// The same number in another register. An entry of the state that is also part of a wide load or store would
/// be copied out of the products' registers in every chunk.
CUKILN_DEVICE float apart(float value) { return __fmul_rn(value, 1); }

template <class C>
struct StateRows {
  using Products = ChainProducts<C>;
  using Readings = typename Products::Readings;
  using Operands = typename Products::Operands;

  int warp;
  Vector<float, C::kHead / 2> state;

  CUKILN_DEVICE void run() {
    for (Turns<C> turns;; turns.advance()) {
      turns.now.barriers().prepared.wait(turns.now.phase);
      Stage<C>& first = turns.now.stage();
      const ChunkHeader& opening = first.header;
      if (opening.tokens < 0) return turns.now.barriers().computed.arrive();
      if (opening.start != Start::carried) begin(opening.start, opening.source);
      if (C::kKeepsIntermediates && opening.intermediate != nullptr)
        store_state<C::kValueFirst>(static_cast<typename C::T*>(opening.intermediate));
      if (C::kKeepsStretches && (!C::kKeepsOnChain || opening.is_precise) && opening.intermediate != nullptr)
        keep_for_stretch(opening.intermediate, operands<typename C::T>());
      if (opening.is_precise) {
        C::kReverse ? retreat_precisely(state, first, warp) : advance_precisely(state, first, warp);
      } else if (opening.tokens > 0) {
        advance_while_plain(turns);
      }
      const ChunkHeader closing = turns.now.stage().header;
      turns.now.barriers().computed.arrive();
      if (closing.destination != nullptr) deliver(closing);
    }
  }

 private:
  /// The chain itself. It goes on for as long as the next chunk is ready and needs nothing done before it.
  CUKILN_DEVICE void advance_while_plain(Turns<C>& turns) {
    while (true) {
      if constexpr (C::kReverse) {
        retreat(turns.now.stage());
      } else {
        advance(turns.now.stage());
      }
      const bool goes_on = __all_sync(kFullWarp, turns.next.barriers().prepared.has_ended(turns.next.phase) &&
                                                     turns.next.stage().header.is_plain);
      Products::finish(state);
      if (!goes_on) return;
      turns.now.barriers().computed.arrive();
      turns.advance();
    }
  }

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

  CUKILN_DEVICE void decay(const Stage<C>& stage) {
#pragma unroll
    for (int step = 0; step < C::kSteps; ++step) {
      const Vector<float, 4> decays =
          C::kScalarGate ? Vector<float, 4>{} : tokens_of_lane(stage.decays[step]);
#pragma unroll
      for (int i = 0; i < 8; ++i)
        state[8 * step + i] *= C::kScalarGate ? stage.whole_decay : of_column(decays, i);
    }
  }

  template <class T = bf16>
  CUKILN_DEVICE Operands operands() const {
    Operands rounded;
#pragma unroll
    for (int i = 0; i < C::kHead / 4; ++i)
      rounded[i / 4][i % 4] = pack_pair<T>(state[2 * i], state[2 * i + 1]);
    return rounded;
  }

  /// Where keys are alike the updates cancel, and their rounding errors do not. So every other token makes up
  /// for the error of the one before, as far as its key can.
  static CUKILN_DEVICE void pass_on_rounding(Tile& updates, const Vector<float, 2>& likenesses) {
#pragma unroll
    for (int i = 0; i < 8; i += 4) {
      const Vector<float, 2> kept = unpack_bf16_pair(pack_pair<bf16>(updates[i], updates[i + 2]));
      updates[i + 1] += likenesses[i / 4] * (updates[i] - kept[0]);
      updates[i + 3] += likenesses[i / 4] * (updates[i + 2] - kept[1]);
    }
  }

  /// On Hopper the state is ready after `finish`.
  CUKILN_DEVICE void advance(Stage<C>& stage) {
    Readings readings;
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values =
        !C::kSummary || stage.header.has_values ? load_blocks<true>(values_address) : Blocks{};
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    void* const record = C::kKeepsOnChain ? stage.header.intermediate : nullptr;
    Operands rounded = operands();
    // A scalar decay is cheaper ahead of the products. One for each channel must first be loaded.
    if constexpr (C::kScalarGate) decay(stage);
    Products::read(stage, rounded, readings);
    if (record != nullptr) keep_for_stretch(record, rounded);
    if constexpr (!C::kScalarGate) decay(stage);
    const Tile given = widen(bit_cast<Vector<typename C::T, 8>>(values));
    Products::finish(readings);

    Vector<float, 4> residuals[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) residuals[i / 4][i % 4] = given[i] - of_column(key_scales, i) * readings[i];
    Products::correct(residuals, stage.corrections);
    const Vector<float, 4> update_scales = tokens_of_lane(stage.update_scales);
    const Vector<float, 4> write_scales = C::kScalarGate ? tokens_of_lane(stage.write_scales) : update_scales;
    const u32 likenesses = stage.likenesses[lane_index() % 4];
    const bool has_alike_keys = __any_sync(kFullWarp, likenesses != 0);
    Tile outputs;
    if constexpr (!C::kSummary) {
      const Vector<float, 4> query_scales = tokens_of_lane(stage.query_scales);
#pragma unroll
      for (int i = 0; i < 8; ++i) outputs[i] = of_column(query_scales, i) * readings[8 + i];
    }
    Products::finish(residuals[0], residuals[1]);

    const Tile corrected = bit_cast<Tile>(residuals);
    Tile to_write = scale_columns(corrected, write_scales);
    if (has_alike_keys) pass_on_rounding(to_write, unpack_bf16_pair(likenesses));
    Blocks written = narrow_tile(to_write);
    Blocks updates = C::kScalarGate ? narrow_tile(scale_columns(corrected, update_scales)) : written;
    if constexpr (kUsesWgmma && C::kScalarGate) pin(written);
    if constexpr (!C::kSummary) Products::mix_tokens(outputs, updates, stage.scores);
    Blocks& writing = C::kScalarGate ? written : updates;
    Products::write(state, stage, writing, writing);
    if constexpr (C::kSaves) stage.header.residuals[band()].set(narrow_tile<typename C::T>(corrected));
    if constexpr (!C::kSummary) {
      Products::template finish<1>(outputs);
      store_blocks<true>(values_address, narrow_tile<typename C::T>(outputs));
    }
  }

  /// Under a slower gate the gradient grows large in directions that no key erases. Rounded to bf16, those
  /// would swamp what the keys read. For KDA the keys' own rounding does as much, so a second part gains
  /// little.
  static constexpr float kSlowDecay = 0.99F;

  CUKILN_DEVICE Tile read_what_rounding_drops(const Stage<C>& stage) const {
    Operands dropped = operands();
#pragma unroll
    for (int i = 0; i < C::kHead / 4; ++i) {
      const Vector<float, 2> kept = unpack_bf16_pair(dropped[i / 4][i % 4]);
      dropped[i / 4][i % 4] = pack_pair<bf16>(state[2 * i] - kept[0], state[2 * i + 1] - kept[1]);
    }
    Readings readings;
    Products::read(stage, dropped, readings);
    Products::finish(readings);
    return scale_columns(readings, tokens_of_lane(stage.key_scales));
  }

  /// On Hopper the state's gradient is ready after `finish`.
  CUKILN_DEVICE void retreat(Stage<C>& stage) {
    using T = typename C::T;
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values =
        !C::kSummary || stage.header.has_values ? load_blocks<true>(values_address) : Blocks{};
    Readings readings;
    Tile within = C::kScalarGate && stage.whole_decay > kSlowDecay ? read_what_rounding_drops(stage) : Tile{};
    void* const record = C::kKeepsOnChain ? stage.header.intermediate : nullptr;
    Operands rounded = operands();
    if constexpr (C::kScalarGate) decay(stage);
    Products::read(stage, rounded, readings);
    Blocks incoming = kSameType<T, bf16> ? values : narrow_tile(widen_tile<T>(values));
    Products::mix_tokens(within, incoming, stage.scores);
    if (record != nullptr) keep_for_stretch(record, rounded);
    if constexpr (!C::kScalarGate) decay(stage);
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    Products::finish(readings, within);

    Vector<float, 4> gradients[2];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      gradients[i / 4][i % 4] = fmaf(of_column(key_scales, i), readings[i], within[i]);
    Products::correct(gradients, stage.corrections);
    Blocks added = narrow_tile(scale_columns(widen_tile<T>(values), tokens_of_lane(stage.query_scales)));
    const Vector<float, 4> update_scales = tokens_of_lane(stage.update_scales);
    Products::finish(gradients[0], gradients[1]);

    const Tile corrected = bit_cast<Tile>(gradients);
    Blocks erased = narrow_tile(scale_columns(corrected, update_scales));
    Products::write(state, stage, erased, added);
    if constexpr (!C::kSummary) store_blocks<true>(values_address, narrow_tile<T>(corrected));
  }
};

}  // namespace cukiln::delta
