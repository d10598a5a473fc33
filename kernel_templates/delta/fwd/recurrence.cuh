// The serial part of `delta_chunks`. A warp keeps 16 rows of the state in f32 accumulators; rows are value
// channels, and never meet. For each chunk, with tokens as columns:
//
//   W = V - S K;  U = beta (W + W corrections);  O = S Q + U scores;  S = S decay + U K
#pragma once

#include <cukiln/device/pairs.cuh>
#include <cukiln/device/wgmma_tf32.cuh>
#include "delta/fwd/forgetting.cuh"
#include "delta/fwd/precise.cuh"

namespace cukiln::delta {

/// The same number in another register. An entry of the state that is also part of a wide load or store would
/// be copied out of the products' registers in every chunk.
CUKILN_DEVICE float apart(float value) { return __fmul_rn(value, 1); }

template <class C>
struct StateRows {
  /// 16 rows by 16 tokens, as two 16x8 sums.
  using Tile = Vector<float, 8>;
  /// The state times the keys, and then times the queries.
  using Readings = Vector<float, C::kSummary ? 8 : 16>;
  /// The state in bf16.
  using Operands = Vector<Blocks, C::kSteps>;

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
      if (opening.is_precise) {
        advance_precisely(state, first, warp);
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
      advance(turns.now.stage());
      const bool goes_on = __all_sync(kFullWarp, turns.next.barriers().prepared.has_ended(turns.next.phase) &&
                                                     turns.next.stage().header.is_plain);
      finish(state);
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

  CUKILN_DEVICE Operands operands() const {
    Operands rounded;
#pragma unroll
    for (int i = 0; i < C::kHead / 4; ++i)
      rounded[i / 4][i % 4] = pack_pair<bf16>(state[2 * i], state[2 * i + 1]);
    return rounded;
  }

  /// On Hopper the readings are ready after `finish`.
  static CUKILN_DEVICE void read(const Stage<C>& stage, Operands& rounded, Readings& readings) {
    if constexpr (kUsesWgmma) {
#pragma unroll
      for (Blocks& blocks : rounded.items) pin(blocks);
      const u64 tiles = swizzled_operand(shared_address(stage.keys_and_queries));
      wgmma_fence();
      wgmma_bf16<false, false>(readings, rounded[0], tiles);
#pragma unroll
      for (int step = 1; step < C::kSteps; ++step) {
        wgmma_bf16<true, false>(readings, rounded[step],
                                further(tiles, step / 4 * 2 * kPanelBytes + step % 4 * 32));
      }
      wgmma_commit();
    } else {
      readings = {};
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
#pragma unroll
        for (int tile = 0; tile < (C::kSummary ? 1 : 2); ++tile) {
          const u8* tokens = stage.keys_and_queries[0][tile];
          add_product(&readings[8 * tile], rounded[step],
                      load_blocks(step_address<Order::channels_first, 2 * kPanelBytes>(stage, tokens, step)));
        }
      }
    }
  }

  /// tile += a * transpose(matrix). On Hopper it is ready after `finish`.
  static CUKILN_DEVICE void mix_tokens(Tile& tile, Blocks& a, const TokenMatrix& matrix) {
    if constexpr (kUsesWgmma) {
      pin(tile);
      pin(a);
      wgmma_fence();
      wgmma_bf16<true, false>(tile, a, blocked_operand(shared_address(&matrix)));
      wgmma_commit();
    } else {
      add_product(tile.items, a, matrix.get());
    }
  }

  /// Adds to a tile its own product with transpose(corrections). On Hopper it is ready after `finish`.
  static CUKILN_DEVICE void correct(Vector<float, 4> (&halves)[2], const PreciseTokenMatrix& corrections) {
    Vector<float, 4> operands[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // A NaN that is lost here stays in the sums.
      operands[i / 4][i % 4] = number_for_tf32(halves[i / 4][i % 2 * 2 + i / 2 % 2]);
    }
    const auto add_block = [&](int to, int from, PreciseTokenMatrix::Block block) {
      if constexpr (kUsesWgmma) {
        wgmma_tf32(
            halves[to], operands[from],
            further(blocked_operand(shared_address(&corrections)), block * sizeof corrections.entries[0]));
      } else {
        mma_tf32(halves[to], operands[from], corrections.get(block));
      }
    };
    if constexpr (kUsesWgmma) {
#pragma unroll
      for (int half = 0; half < 2; ++half) pin(halves[half]), pin(operands[half]);
      wgmma_fence();
    }
    add_block(1, 0, PreciseTokenMatrix::corner);
    add_block(0, 0, PreciseTokenMatrix::top);
    add_block(1, 1, PreciseTokenMatrix::bottom);
    if constexpr (kUsesWgmma) wgmma_commit();
  }

  /// On Hopper it shares the fence of the outputs' product, and the state is ready after `finish`.
  CUKILN_DEVICE void write(const Stage<C>& stage, Blocks& updates) {
    if constexpr (kUsesWgmma) {
      if constexpr (C::kSummary) {
        pin(updates);
        wgmma_fence();
      }
      const u64 keys = blocked_operand(shared_address(stage.writing), C::kParts * kPartBytes);
#pragma unroll
      for (int part = 0; part < C::kParts; ++part)
        wgmma_bf16<true, true>(state, updates, further(keys, part * kPartBytes));
      wgmma_commit();
    } else {
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
#pragma unroll
        for (int part = 0; part < C::kParts; ++part) {
          add_product(&state[8 * step], updates,
                      load_blocks<true>(writing_address<Order::tokens_first>(stage, part, step)));
        }
      }
    }
  }

  /// On Hopper the state is ready after `finish`.
  CUKILN_DEVICE void advance(Stage<C>& stage) {
    Readings readings;
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values =
        !C::kSummary || stage.header.has_values ? load_blocks<true>(values_address) : Blocks{};
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    Operands rounded = operands();
    // A scalar decay is cheaper ahead of the products. One for each channel must first be loaded.
    if constexpr (C::kScalarGate) decay(stage);
    read(stage, rounded, readings);
    if constexpr (!C::kScalarGate) decay(stage);
    const Tile given = widen(bit_cast<Vector<typename C::T, 8>>(values));
    finish(readings);

    Vector<float, 4> residuals[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) residuals[i / 4][i % 4] = given[i] - of_column(key_scales, i) * readings[i];
    correct(residuals, stage.corrections);
    const Vector<float, 4> update_scales = tokens_of_lane(stage.update_scales);
    const Vector<float, 4> write_scales = C::kScalarGate ? tokens_of_lane(stage.write_scales) : update_scales;
    Tile outputs;
    if constexpr (!C::kSummary) {
      const Vector<float, 4> query_scales = tokens_of_lane(stage.query_scales);
#pragma unroll
      for (int i = 0; i < 8; ++i) outputs[i] = of_column(query_scales, i) * readings[8 + i];
    }
    finish(residuals[0], residuals[1]);

    const auto scaled_by = [&](const Vector<float, 4>& scales) {
      Tile scaled;
#pragma unroll
      for (int i = 0; i < 8; ++i) scaled[i] = residuals[i / 4][i % 4] * of_column(scales, i);
      return operand(scaled);
    };
    Blocks updates = scaled_by(update_scales), written = scaled_by(write_scales);
    if constexpr (kUsesWgmma && C::kScalarGate) pin(written);
    if constexpr (!C::kSummary) mix_tokens(outputs, updates, stage.scores);
    write(stage, C::kScalarGate ? written : updates);
    if constexpr (!C::kSummary) {
      finish<1>(outputs);
      store_blocks<true>(values_address, bit_cast<Blocks>(narrow<typename C::T>(outputs)));
    }
  }

  /// Like `advance_operand`. With the operand's bits hidden from the compiler, it takes one instruction and
  /// not three.
  static CUKILN_DEVICE u64 further(u64 operand, u32 bytes) {
    asm volatile("" : "+l"(operand));
    return operand + (bytes >> 4);
  }

  /// Waits for all products but the latest `kPending`.
  template <int kPending = 0, class... Sums>
  static CUKILN_DEVICE void finish(Sums&... sums) {
    if constexpr (kUsesWgmma) {
      wgmma_wait<kPending>();
      (pin(sums), ...);
    }
  }

  static CUKILN_DEVICE float of_column(const Vector<float, 4>& columns, int i) {
    return columns[i / 4 * 2 + i % 2];
  }
  static CUKILN_DEVICE Blocks operand(const Tile& tile) { return bit_cast<Blocks>(narrow<bf16>(tile)); }

  /// tile += a * transpose(b), where b's blocks run along its rows first.
  static CUKILN_DEVICE void add_product(float* tile, const Blocks& a, const Blocks& b) {
    mma_16x8x16<bf16>(tile, a, b[0], b[1]);
    mma_16x8x16<bf16>(tile + 4, a, b[2], b[3]);
  }
};

}  // namespace cukiln::delta
