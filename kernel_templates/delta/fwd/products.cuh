// The products on the chain of `delta_chunks`, by WGMMA or by mma.sync. Rows are 16 value channels.
#pragma once

#include <cukiln/device/wgmma_tf32.cuh>
#include "delta/fwd/stage.cuh"

namespace cukiln::delta {

template <class C>
class ChainProducts {
 public:
  /// The state times the keys, and then times the queries.
  using Readings = Vector<float, C::kReadsWithQueries ? 16 : 8>;
  /// The state in bf16.
  using Operands = Vector<Blocks, C::kSteps>;

  CUKILN_DEVICE explicit ChainProducts(const Stage<C>& stage)
      : stage_(stage), start_((shared_address(&stage) & 0x3FFFF) >> 4) {}

  /// On Hopper the readings are ready after `finish`.
  CUKILN_DEVICE void read(Operands& rounded, Readings& readings) const {
    if constexpr (kUsesWgmma) {
#pragma unroll
      for (Blocks& blocks : rounded.items) pin(blocks);
      wgmma_fence();
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        const u64 tokens = at(swizzled_operand(0), offset_of(&Stage<C>::keys_and_queries) +
                                                       step / 4 * 2 * kPanelBytes + step % 4 * 32);
        step == 0 ? wgmma_bf16<false, false>(readings, rounded[0], tokens)
                  : wgmma_bf16<true, false>(readings, rounded[step], tokens);
      }
      wgmma_commit();
    } else {
      readings = {};
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
#pragma unroll
        for (int tile = 0; tile < (C::kReadsWithQueries ? 2 : 1); ++tile) {
          const u8* tokens = stage_.keys_and_queries[0][tile];
          add_product(
              &readings[8 * tile], rounded[step],
              load_blocks(step_address<Order::channels_first, 2 * kPanelBytes>(stage_, tokens, step)));
        }
      }
    }
  }

  /// tile += a * transpose(scores). On Hopper it is ready after `finish`.
  CUKILN_DEVICE void mix_tokens(Tile& tile, Blocks& a) const {
    if constexpr (kUsesWgmma) {
      pin(tile);
      pin(a);
      wgmma_fence();
      wgmma_bf16<true, false>(tile, a, at(blocked_operand(0), offset_of(&Stage<C>::scores)));
      wgmma_commit();
    } else {
      add_product(tile.items, a, stage_.scores.get());
    }
  }

  /// Adds to a tile its own product with transpose(corrections). On Hopper it is ready after `finish`.
  CUKILN_DEVICE void correct(Vector<float, 4> (&halves)[2]) const {
    Vector<float, 4> operands[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // A NaN that is lost here stays in the sums.
      operands[i / 4][i % 4] = number_for_tf32(halves[i / 4][i % 2 * 2 + i / 2 % 2]);
    }
    const auto add_block = [&](int to, int from, PreciseTokenMatrix::Block block) {
      if constexpr (kUsesWgmma) {
        wgmma_tf32(halves[to], operands[from],
                   at(blocked_operand(0),
                      offset_of(&Stage<C>::corrections) + block * sizeof stage_.corrections.entries[0]));
      } else {
        mma_tf32(halves[to], operands[from], stage_.corrections.get(block));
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
  CUKILN_DEVICE void write(Vector<float, C::kHead / 2>& state, Blocks& first, Blocks& second) const {
    if constexpr (kUsesWgmma) {
      if constexpr (!C::kReadsWithQueries) {
        pin(first), pin(second);
        wgmma_fence();
      }
      if constexpr (C::kHasExactKeys) {
        wgmma_bf16<true, true>(
            state, first, at(swizzled_operand(0, 2 * kPanelBytes), offset_of(&Stage<C>::keys_and_queries)));
      } else {
#pragma unroll
        for (int part = 0; part < 2; ++part) {
          wgmma_bf16<true, true>(state, part == 0 ? first : second,
                                 at(blocked_operand(0, 2 * kPartBytes), part * kPartBytes));
        }
      }
      wgmma_commit();
    } else {
#pragma unroll
      for (int step = 0; step < C::kSteps; ++step) {
        if constexpr (C::kHasExactKeys) {
          add_product(&state[8 * step], first,
                      load_blocks<true>(step_address<Order::tokens_first, 2 * kPanelBytes>(
                          stage_, stage_.keys_and_queries[0][0], step)));
        } else {
#pragma unroll
          for (int part = 0; part < 2; ++part) {
            add_product(&state[8 * step], part == 0 ? first : second,
                        load_blocks<true>(writing_address<Order::tokens_first>(stage_, part, step)));
          }
        }
      }
    }
  }

  /// Waits for all products but the latest `kPending`.
  template <int kPending = 0, class... Sums>
  static CUKILN_DEVICE void finish(Sums&... sums) {
    if constexpr (kUsesWgmma) {
      wgmma_wait<kPending>();
      (pin(sums), ...);
    }
  }

 private:
  template <class Member>
  static CUKILN_DEVICE u32 offset_of(Member Stage<C>::*member) {
    const Stage<C>& any = dynamic_shared<Stage<C>>();
    return reinterpret_cast<const u8*>(&(any.*member)) - reinterpret_cast<const u8*>(&any);
  }

  /// `layout` describes an operand at address 0. With the stage's bits hidden from the compiler, moving it by
  /// `offset` takes one instruction, where a chain of four would hold up the product.
  CUKILN_DEVICE u64 at(u64 layout, u32 offset) const {
    u64 start = layout | start_;
    asm volatile("" : "+l"(start));
    return start + (offset >> 4);
  }

  const Stage<C>& stage_;
  u32 start_;
};

}  // namespace cukiln::delta
