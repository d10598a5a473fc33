// The ring of chunks in shared memory that the warps of `kda_chunks` pass along.
#pragma once

#include <cukiln/device/mbarrier.cuh>
#include <cukiln/device/mma.cuh>
#include <cukiln/device/tf32.cuh>
#include "kda/problem.cuh"

namespace cukiln::kda {

/// Without it, loads are cp.async and products mma.sync.
constexpr bool kUsesWgmma = kHas<Capability::wgmma>;

/// A tile is cut into panels of 128-byte rows, one row for each token, swizzled.
constexpr int kPanelBytes = kChunkTokens * 128;

template <int kHeadSize, Gate kGateKind, bool kAnyDecay, class GateType, class BetaType, class StateType,
          bool kStateValueFirst, bool kSummaryPass, int kStageCount, int kPrepareWarpCount>
struct Config {
  using G = GateType;
  using Beta = BetaType;
  using State = StateType;
  static constexpr int kHead = kHeadSize;
  static constexpr Gate kGate = kGateKind;
  /// Unless set, a chunk's whole decay is known to be a normal f32.
  static constexpr bool kUnbounded = kAnyDecay;
  static constexpr bool kValueFirst = kStateValueFirst;
  /// The pass that leaves out q and the outputs, and keeps only the states of pieces.
  static constexpr bool kSummary = kSummaryPass;
  static constexpr int kStages = kStageCount;
  static constexpr int kPrepareWarps = kPrepareWarpCount;
  static_assert(kPrepareWarps <= kStages);

  /// A step is 16 channels.
  static constexpr int kSteps = kHead / 16;
  static constexpr int kStateWarps = kHead / 16;
  static constexpr int kPanels = kHead / 64;
  static constexpr int kGatePanels = kHead * sizeof(G) / 128;
  /// With the loader and the storing warp, in whole warpgroups.
  static constexpr int kThreads = round_up(kStateWarps + kPrepareWarps + 2, 4) * kWarpSize;

  /// The state is held times 2^kBias, which centres the range of a chunk's decay factors on 1.
  static constexpr int kBias = kUnbounded ? 100 : 56;
};

CUKILN_DEVICE float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }

/// What a segment's first chunk starts from.
enum class Start : u8 { carried, zero, identity, given_state, piece_state };

struct alignas(16) ChunkHeader {
  /// Zero if the chunk only reads or writes a state; negative after a block's last chunk.
  short tokens;
  Start start;
  bool has_values;
  int head;
  int batch;
  int first_token;
  /// Where the state goes after this chunk, or null.
  void* destination;
  const void* source;
};

/// Where token `token`'s number goes in a list of 16 that lanes read as `tokens_of_lane`.
CUKILN_DEVICE int token_place(int token) { return token % 8 / 2 * 4 + token / 8 * 2 + token % 2; }

/// The numbers of the four tokens that are this lane's columns in a 16x16 product.
CUKILN_DEVICE Vector<float, 4> tokens_of_lane(const float* list) {
  return load<4>(list + lane_index() % 4 * 4);
}

/// A 16x16 right operand, as the blocks top left, top right, bottom left and bottom right.
struct alignas(128) TokenMatrix {
  u32 pairs[4][kWarpSize];

  CUKILN_DEVICE void set(const Blocks& blocks) {
#pragma unroll
    for (int block = 0; block < 4; ++block) pairs[block][lane_index()] = blocks[block];
  }
  CUKILN_DEVICE Blocks get() const { return load_blocks(shared_address(pairs) + 16 * lane_index()); }
};

/// A strictly lower triangular 16x16 right operand in tf32. Where keys are alike its entries are near 1 and
/// their products cancel, so bf16 would leave errors of 2%, and diverge as beta nears 2.
struct alignas(128) PreciseTokenMatrix {
  enum Block { top, corner, bottom };
  /// Each 8x8 block as its even columns and then its odd ones, which is how a lane holds sums.
  float entries[3][2][kWarpSize];

  CUKILN_DEVICE void set(Block block, const Vector<float, 2>& pair) {
    // This rounding keeps the NaN of an inverse that overflowed.
    entries[block][0][lane_index()] = product_for_tf32(pair[0], 1);
    entries[block][1][lane_index()] = product_for_tf32(pair[1], 1);
  }
  CUKILN_DEVICE Vector<float, 2> get(Block block) const {
    return {entries[block][0][lane_index()], entries[block][1][lane_index()]};
  }
};

template <class C>
struct alignas(1024) Stage {
  /// Each panel of k is followed by that of q. Preparation scales both in place, for reading the state.
  u8 keys_and_queries[C::kPanels][2][kPanelBytes];
  /// The keys scaled for writing the state, as `writing_address` lays them out. Before that g lies at the
  /// end, where each step's keys overwrite only what has been read.
  u8 writing[2 * C::kPanels][kPanelBytes];
  /// v, and at last the output.
  u8 values[C::kPanels][kPanelBytes];

  /// Each channel's decay over the chunk, or its root if unbounded; each step is ordered by `token_place`.
  float decays[C::kSteps][16];
  PreciseTokenMatrix corrections;
  TokenMatrix scores;
  /// By `token_place`: 1 / |k|, beta / |k| and scale / |q|.
  float key_scales[kChunkTokens];
  float update_scales[kChunkTokens];
  float query_scales[kChunkTokens];
  ChunkHeader header;
  Mbarrier loaded, prepared, computed, vacated;

  static constexpr int kAllPanels = kStageTiles * C::kPanels;

  CUKILN_DEVICE const u8* gates(int panel) const { return writing[2 * C::kPanels - C::kGatePanels + panel]; }

  CUKILN_DEVICE void init_barriers() {
    static_assert(sizeof(Stage) == kAllPanels * kPanelBytes + kStageNoteBytes);
    loaded.init(kUsesWgmma ? 1 : kWarpSize + 1);
    // Every lane arrives for itself, because racecheck does not see that one can speak for its warp.
    prepared.init(kWarpSize);
    computed.init(C::kStateWarps * kWarpSize);
    vacated.init(kWarpSize);
  }
};

template <class C>
struct Shared {
  Stage<C> stages[C::kStages];
  /// For each preparing warp's `ChunkGate`.
  float intercepts[C::kPrepareWarps][C::kHead];
  /// The next for a preparing warp to take, counted over two laps of the ring.
  u32 next_chunk;
};

/// One warp's place in the ring.
template <class C>
struct Cursor {
  int index = 0;
  int phase = 0;

  CUKILN_DEVICE Stage<C>& stage() const { return dynamic_shared<Shared<C>>().stages[index]; }
  CUKILN_DEVICE void advance() {
    if (++index == C::kStages) index = 0, phase ^= 1;
  }
};

/// The order in which `load_blocks` and `store_blocks` take the four blocks of 16 tokens by 16 channels.
enum class Order { tokens_first, channels_first };

/// The row of a step whose address this lane gives: a token's first or second eight channels.
struct StepRow {
  int token;
  int eighth;
};

template <Order kOrder>
CUKILN_DEVICE StepRow step_row_of_lane() {
  const int lane = lane_index();
  return kOrder == Order::tokens_first ? StepRow{lane % 16, lane / 16}
                                       : StepRow{lane % 8 + lane / 16 * 8, lane / 8 % 2};
}

/// This lane's row address for one step of one of a stage's tiles.
template <Order kOrder, int kPanelStride = kPanelBytes, class C>
CUKILN_DEVICE u32 step_address(const Stage<C>& stage, const u8* tile, int step) {
  const auto [token, eighth] = step_row_of_lane<kOrder>();
  const u32 first = swizzle128(token, eighth);
  // In this order, all tiles share four addresses and differ by constants.
  const int tile_offset = tile - reinterpret_cast<const u8*>(&stage);
  return ((shared_address(&stage) + first) ^ (step % 4 * 32)) + tile_offset + step / 4 * kPanelStride;
}

/// A key that writes the state is the sum of two bf16 parts. Where keys span few directions, nothing
/// overwrites the rounding error of a single part, and under a slow gate it grows to several percent of the
/// state.
enum class Part { rounded, remainder };

/// Eight channels of the writing keys are four blocks: each part's first and last eight tokens.
constexpr int kPartBytes = 2 * 128;
constexpr int kEighthBytes = 2 * kPartBytes;

/// This lane's row address for one step of the writing keys.
template <Order kOrder, class C>
CUKILN_DEVICE u32 writing_address(const Stage<C>& stage, Part part, int step) {
  const auto [token, eighth] = step_row_of_lane<kOrder>();
  return shared_address(stage.writing) + (2 * step + eighth) * kEighthBytes +
         static_cast<int>(part) * kPartBytes + 16 * token;
}

}  // namespace cukiln::kda
