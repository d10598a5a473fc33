// The serial part of `kda_chunks`. A warp keeps 16 rows of the state in f32 accumulators; rows are value
// channels, and never meet. For each chunk, with tokens as columns:
//
//   S *= decay;  W = V - S K;  U = beta (W + W corrections);  O = S Q + U scores;  S += U K
#pragma once

#include <cukiln/device/pairs.cuh>
#include <cukiln/device/wgmma_tf32.cuh>
#include "kda/fwd/stage.cuh"

namespace cukiln::kda {

template <class C>
struct StateRows {
  /// 16 rows by 16 tokens, as two 16x8 sums.
  using Tile = Vector<float, 8>;
  /// The state times the keys, and then times the queries.
  using Readings = Vector<float, C::kSummary ? 8 : 16>;

  int warp;
  Vector<float, C::kHead / 2> state;

  CUKILN_DEVICE void run() {
    for (Cursor<C> cursor;; cursor.advance()) {
      Stage<C>& stage = cursor.stage();
      stage.prepared.wait(cursor.phase);
      const int tokens = stage.header.tokens;
      const Start start = stage.header.start;
      const bool has_values = stage.header.has_values;
      void* const destination = stage.header.destination;
      if (tokens < 0) return stage.computed.arrive();
      if (start != Start::carried) begin(start, stage.header.source);
      if (tokens > 0) advance(stage, has_values);
      stage.computed.arrive();
      if (destination == nullptr) continue;
      if constexpr (C::kSummary) {
        // `kda_chain` wants the transition transposed.
        float* const matrix = static_cast<float*>(destination);
        has_values ? store_state<true>(matrix) : store_state<false>(matrix);
      } else {
        store_state<C::kValueFirst>(static_cast<typename C::State*>(destination));
      }
    }
  }

 private:
  /// Calls `visit(i, value, channel)` for each pair of neighbouring channels, state[i] and state[i + 1].
  template <class Visit>
  CUKILN_DEVICE void for_each_pair(Visit visit) {
#pragma unroll
    for (int i = 0; i < C::kHead / 2; i += 2) {
      visit(i, 16 * warp + lane_index() / 4 + i / 2 % 2 * 8, lane_index() % 4 * 2 + i / 4 * 8);
    }
  }

  template <bool kValueFirst, class T>
  CUKILN_DEVICE void load_state(const T* source) {
    for_each_pair([&](int i, int value, int channel) {
      const auto pair = widen(kValueFirst ? load<2>(source + value * C::kHead + channel)
                                          : Vector<T, 2>{source[channel * C::kHead + value],
                                                         source[(channel + 1) * C::kHead + value]});
      state[i] = pair[0] * power_of_two(C::kBias);
      state[i + 1] = pair[1] * power_of_two(C::kBias);
    });
  }

  template <bool kValueFirst, class T>
  CUKILN_DEVICE void store_state(T* destination) {
    for_each_pair([&](int i, int value, int channel) {
      const auto pair = narrow<T>(
          Vector<float, 2>{state[i] * power_of_two(-C::kBias), state[i + 1] * power_of_two(-C::kBias)});
      if constexpr (kValueFirst) {
        store_global(destination + value * C::kHead + channel, pair);
      } else {
        destination[channel * C::kHead + value] = pair[0];
        destination[(channel + 1) * C::kHead + value] = pair[1];
      }
    });
  }

  CUKILN_DEVICE void begin(Start start, const void* source) {
    if (!C::kSummary && start == Start::given_state) {
      load_state<C::kValueFirst>(static_cast<const typename C::State*>(source));
    } else if (!C::kSummary && start == Start::piece_state) {
      load_state<true>(static_cast<const float*>(source));
    } else {
      const float diagonal = C::kSummary && start == Start::identity ? power_of_two(C::kBias) : 0;
      for_each_pair([&](int i, int value, int channel) {
        state[i] = value == channel ? diagonal : 0;
        state[i + 1] = value == channel + 1 ? diagonal : 0;
      });
    }
  }

  /// Decays 16 channels, and returns them as an operand.
  CUKILN_DEVICE Blocks decay(const Stage<C>& stage, int step) {
    const Vector<float, 4> decays = tokens_of_lane(stage.decays[step]);
    Tile decayed;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      decayed[i] = state[8 * step + i] * of_column(decays, i);
      if constexpr (C::kUnbounded) decayed[i] *= of_column(decays, i);
      state[8 * step + i] = decayed[i];
    }
    return operand(decayed);
  }

  /// On Hopper the readings are ready after `finish`.
  CUKILN_DEVICE void decay_and_read(const Stage<C>& stage, Readings& readings) {
    if constexpr (kUsesWgmma) {
      Blocks decayed[C::kSteps];
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) decayed[step] = decay(stage, step);
#pragma unroll
      for (Blocks& blocks : decayed) pin(blocks);
      pin(state);
      const u64 tiles = swizzled_operand(shared_address(stage.keys_and_queries));
      wgmma_fence();
      wgmma_bf16<false, false>(readings, decayed[0], tiles);
#pragma unroll
      for (int step = 1; step < C::kSteps; ++step) {
        wgmma_bf16<true, false>(readings, decayed[step],
                                advance_operand(tiles, step / 4 * 2 * kPanelBytes + step % 4 * 32));
      }
      wgmma_commit();
    } else {
      readings = {};
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        const Blocks decayed = decay(stage, step);
#pragma unroll
        for (int tile = 0; tile < (C::kSummary ? 1 : 2); ++tile) {
          const u8* tokens = stage.keys_and_queries[0][tile];
          add_product(&readings[8 * tile], decayed,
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
        wgmma_tf32(halves[to], operands[from],
                   advance_operand(blocked_operand(shared_address(&corrections)),
                                   block * sizeof corrections.entries[0]));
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
      const u64 keys = blocked_operand(shared_address(stage.writing), kEighthBytes);
      wgmma_bf16<true, true>(state, updates, keys);
      wgmma_bf16<true, true>(state, updates, advance_operand(keys, kPartBytes));
      wgmma_commit();
    } else {
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        const auto add_part = [&](Part part) {
          add_product(&state[8 * step], updates,
                      load_blocks<true>(writing_address<Order::tokens_first>(stage, part, step)));
        };
        add_part(Part::rounded);
        add_part(Part::remainder);
      }
    }
  }

  CUKILN_DEVICE void advance(Stage<C>& stage, bool has_values) {
    Readings readings;
    decay_and_read(stage, readings);
    const u32 values_address = step_address<Order::channels_first>(stage, stage.values[0], warp);
    const Blocks values = !C::kSummary || has_values ? load_blocks<true>(values_address) : Blocks{};
    const Vector<float, 4> key_scales = tokens_of_lane(stage.key_scales);
    const Vector<float, 4> update_scales = tokens_of_lane(stage.update_scales);
    const Vector<float, 4> query_scales =
        C::kSummary ? Vector<float, 4>{} : tokens_of_lane(stage.query_scales);
    const Tile given = widen(bit_cast<Vector<bf16, 8>>(values));
    finish(readings);

    Vector<float, 4> residuals[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) residuals[i / 4][i % 4] = given[i] - of_column(key_scales, i) * readings[i];
    correct(residuals, stage.corrections);
    Tile outputs;
    if constexpr (!C::kSummary) {
#pragma unroll
      for (int i = 0; i < 8; ++i) outputs[i] = of_column(query_scales, i) * readings[8 + i];
    }
    finish(residuals[0], residuals[1]);

    Tile updates;
#pragma unroll
    for (int i = 0; i < 8; ++i) updates[i] = residuals[i / 4][i % 4] * of_column(update_scales, i);
    Blocks rounded_updates = operand(updates);
    if constexpr (!C::kSummary) mix_tokens(outputs, rounded_updates, stage.scores);
    write(stage, rounded_updates);
    if constexpr (!C::kSummary) {
      finish<1>(outputs);
      store_blocks<true>(values_address, operand(outputs));
    }
    finish(state);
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

}  // namespace cukiln::kda
