// The products on the chain of `delta_chunks`, by WGMMA or by mma.sync. Rows are 16 value channels.
#pragma once

#include <cukiln/device/wgmma_tf32.cuh>
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

template <class C>
struct ChainProducts {
  /// The state times the keys, and then times the queries.
  using Readings = Vector<float, C::kReadsWithQueries ? 16 : 8>;
  /// The state in bf16.
  using Operands = Vector<Blocks, C::kSteps>;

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
        for (int tile = 0; tile < (C::kReadsWithQueries ? 2 : 1); ++tile) {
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
    add_block(!C::kReverse, C::kReverse, PreciseTokenMatrix::corner);
    add_block(0, 0, PreciseTokenMatrix::top);
    add_block(1, 1, PreciseTokenMatrix::bottom);
    if constexpr (kUsesWgmma) wgmma_commit();
  }

  /// Each part of the writing operands has its own updates. On Hopper it shares the fence of the outputs'
  /// product, if there is one, and the state is ready after `finish`.
  static CUKILN_DEVICE void write(Vector<float, C::kHead / 2>& state, const Stage<C>& stage, Blocks& first,
                                  Blocks& second) {
    if constexpr (kUsesWgmma) {
      if constexpr (!C::kReadsWithQueries) {
        pin(first), pin(second);
        wgmma_fence();
      }
      const u64 keys = blocked_operand(shared_address(stage.writing), C::kParts * kPartBytes);
#pragma unroll
      for (int part = 0; part < C::kParts; ++part)
        wgmma_bf16<true, true>(state, part == 0 ? first : second, further(keys, part * kPartBytes));
      wgmma_commit();
    } else {
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
#pragma unroll
        for (int part = 0; part < C::kParts; ++part) {
          add_product(&state[8 * step], part == 0 ? first : second,
                      load_blocks<true>(writing_address<Order::tokens_first>(stage, part, step)));
        }
      }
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
};

}  // namespace cukiln::delta
