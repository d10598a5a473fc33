// The serial part of `delta_chunks`, for a warp's rows of the state. For each chunk, with tokens as columns:
//
//   W = V - S K;  U = beta (W + W corrections);  O = S Q + U scores;  S = S decay + U K
//
// In reverse, with the matrices transposed and D the state's gradient:
//
//   Y = D K + dO scores;  Z = Y + Y corrections;  D = D decay + dO Q - beta Z K
//
// Latency bounds it, so all that can is done while a product is under way. The assembler moves work freely
// between branches: after any change, check in the SASS that it is still done there.
#pragma once

#include <cukiln/device/pairs.cuh>
#include "delta/fwd/precise.cuh"
#include "delta/fwd/state_rows.cuh"

namespace cukiln::delta {

template <class C>
class StateWarp : StateRows<C> {
 public:
  CUKILN_DEVICE explicit StateWarp(int index) { warp = index; }

  CUKILN_DEVICE void run() {
    for (Turns<C> turns;; __syncwarp()) {
      Cursor<C> last = turns.now;
      last.barriers().prepared.wait(last.phase);
      Stage<C>& first = last.stage();
      const ChunkHeader& opening = first.header;
      if (holds(opening.tokens < 0)) return last.barriers().computed.arrive();
      if (opening.start != Start::carried) this->begin(opening.start, opening.source);
      if (C::kKeepsIntermediates && opening.intermediate != nullptr)
        this->template store_state<C::kValueFirst>(static_cast<typename C::T*>(opening.intermediate));
      if (C::kKeepsStretches && (!C::kKeepsOnChain || opening.is_precise) && opening.intermediate != nullptr)
        keep_for_stretch(opening.intermediate, this->template operands<typename C::T>());
      if (holds(opening.is_precise)) {
        C::kReverse ? retreat_precisely(state, first, warp) : advance_precisely(state, first, warp);
        turns.advance();
      } else if (holds(opening.tokens == 0)) {
        turns.advance();
      } else if (!C::kReverse && holds(first.has_alike_keys())) {
        last = advance_while_plain<true>(turns);
      } else {
        last = advance_while_plain<false>(turns);
      }
      const ChunkHeader closing = last.stage().header;
      last.barriers().computed.arrive();
      if (closing.destination != nullptr) this->deliver(closing);
    }
  }

 private:
  using Products = ChainProducts<C>;
  using Readings = typename Products::Readings;
  using Operands = typename Products::Operands;
  using StateRows<C>::band, StateRows<C>::keep_for_stretch, StateRows<C>::operands, StateRows<C>::state,
      StateRows<C>::warp;

  /// A condition that all lanes share. Told so, the compiler keeps the chain's cursors in uniform registers.
  static CUKILN_DEVICE bool holds(bool condition) { return __any_sync(kFullWarp, condition); }

  /// The chain itself. It goes on for as long as the next chunk needs nothing done before it, and returns the
  /// last one, which it has not handed on. Only the slower form, which suits any chunk, takes alike keys.
  ///
  /// Where it stops must follow from the chunks alone, never from timing, since WGMMA needs all four warps at
  /// the same copy of an instruction.
  template <bool kAlike>
  CUKILN_DEVICE Cursor<C> advance_while_plain(Turns<C>& turns) {
    Cursor<C> now;
    bool goes_on;
#pragma unroll 1
    do {
      now = turns.now;
      turns.advance();
      if constexpr (C::kReverse) {
        goes_on = retreat(now.stage(), turns.now);
      } else {
        goes_on = advance<kAlike>(now.stage(), turns.now);
      }
      Products::finish(state);
      if (goes_on) now.barriers().computed.arrive();
    } while (goes_on);
    return now;
  }

  CUKILN_DEVICE void decay_by(float factor) {
#pragma unroll
    for (float& entry : state.items) entry *= factor;
  }

  CUKILN_DEVICE void decay_channels(const Stage<C>& stage) {
#pragma unroll
    for (int step = 0; step < C::kSteps; ++step) {
      const Vector<float, 4> decays = tokens_of_lane(stage.decays[step]);
#pragma unroll
      for (int i = 0; i < 8; ++i) state[8 * step + i] *= of_column(decays, i);
    }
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

  /// Returns whether the chain goes on to `next`. On Hopper the state is ready after `finish`.
  template <bool kAlike>
  CUKILN_DEVICE bool advance(Stage<C>& stage, const Cursor<C>& next) {
    const Products products(stage);
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values =
        !C::kSummary || stage.header.has_values ? load_blocks<true>(values_address) : Blocks{};
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    void* const record = C::kKeepsOnChain ? stage.header.intermediate : nullptr;
    Vector<float, 4> write_scales, query_scales;
    u32 likenesses;
    const auto load_scales = [&] {
      write_scales = tokens_of_lane(C::kScalarGate ? stage.write_scales : stage.update_scales);
      if constexpr (!C::kSummary) query_scales = tokens_of_lane(stage.query_scales);
      if constexpr (kAlike) likenesses = stage.likenesses[lane_index() % 4];
    };
    // The decays of channels leave no registers for them yet.
    if constexpr (C::kScalarGate) load_scales();
    Operands rounded = operands();
    const float whole_decay = stage.whole_decay;
    Readings readings;
    products.read(rounded, readings);
    // It is the branch that keeps this here.
    if (C::kScalarGate && whole_decay != 1) decay_by(whole_decay);
    if (record != nullptr) keep_for_stretch(record, rounded);
    if constexpr (!C::kScalarGate) decay_channels(stage);
    const Tile given = widen_tile<typename C::T>(values);
    Products::finish(readings);

    Vector<float, 4> residuals[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) residuals[i / 4][i % 4] = given[i] - of_column(key_scales, i) * readings[i];
    products.correct(residuals);
    if constexpr (!C::kScalarGate) load_scales();
    next.barriers().prepared.wait(next.phase);
    Tile outputs;
    if constexpr (!C::kSummary) {
#pragma unroll
      for (int i = 0; i < 8; ++i) outputs[i] = of_column(query_scales, i) * readings[8 + i];
    }
    Products::finish(residuals[0], residuals[1]);

    const Tile corrected = bit_cast<Tile>(residuals);
    Tile to_write = scale_columns(corrected, write_scales);
    if constexpr (kAlike) pass_on_rounding(to_write, unpack_bf16_pair(likenesses));
    Blocks written = narrow_tile(to_write);
    Blocks updates = C::kScalarGate ? narrow_tile(corrected) : written;
    if constexpr (kUsesWgmma && C::kScalarGate) pin(written);
    if constexpr (!C::kSummary) products.mix_tokens(outputs, updates);
    Blocks& writing = C::kScalarGate ? written : updates;
    products.write(state, writing, writing);
    const bool goes_on = next.stage().header.is_plain & (kAlike || !next.stage().has_alike_keys());
    if constexpr (C::kSaves) stage.header.residuals[band()].set(narrow_tile<typename C::T>(corrected));
    if constexpr (!C::kSummary) {
      Products::template finish<1>(outputs);
      store_blocks<true>(values_address, narrow_tile<typename C::T>(outputs));
    }
    return goes_on;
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
    Products(stage).read(dropped, readings);
    Products::finish(readings);
    return scale_columns(readings, tokens_of_lane(stage.key_scales));
  }

  /// The same for the state's gradient.
  CUKILN_DEVICE bool retreat(Stage<C>& stage, const Cursor<C>& next) {
    const Products products(stage);
    using T = typename C::T;
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values =
        !C::kSummary || stage.header.has_values ? load_blocks<true>(values_address) : Blocks{};
    Readings readings;
    Tile within = C::kScalarGate && stage.whole_decay > kSlowDecay ? read_what_rounding_drops(stage) : Tile{};
    void* const record = C::kKeepsOnChain ? stage.header.intermediate : nullptr;
    Operands rounded = operands();
    if constexpr (C::kScalarGate) decay_by(stage.whole_decay);
    products.read(rounded, readings);
    Blocks incoming = kSameType<T, bf16> ? values : narrow_tile(widen_tile<T>(values));
    products.mix_tokens(within, incoming);
    if (record != nullptr) keep_for_stretch(record, rounded);
    if constexpr (!C::kScalarGate) decay_channels(stage);
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    Products::finish(readings, within);

    Vector<float, 4> gradients[2];
#pragma unroll
    for (int i = 0; i < 8; ++i)
      gradients[i / 4][i % 4] = fmaf(of_column(key_scales, i), readings[i], within[i]);
    products.correct(gradients);
    Blocks added = narrow_tile(scale_columns(widen_tile<T>(values), tokens_of_lane(stage.query_scales)));
    const Vector<float, 4> update_scales = tokens_of_lane(stage.update_scales);
    Products::finish(gradients[0], gradients[1]);

    const Tile corrected = bit_cast<Tile>(gradients);
    Blocks erased = narrow_tile(scale_columns(corrected, update_scales));
    products.write(state, erased, added);
    next.barriers().prepared.wait(next.phase);
    const bool goes_on = next.stage().header.is_plain;
    if constexpr (!C::kSummary) store_blocks<true>(values_address, narrow_tile<T>(corrected));
    return goes_on;
  }
};

}  // namespace cukiln::delta
