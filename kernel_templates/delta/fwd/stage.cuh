// The ring of chunks in shared memory that the warps of `delta_chunks` pass along.
#pragma once

#include <cukiln/device/mbarrier.cuh>
#include <cukiln/device/tf32.cuh>
#include "delta/stretches.cuh"

namespace cukiln::delta {

/// Without it, loads are cp.async and products mma.sync.
constexpr bool kUsesWgmma = kHas<Capability::wgmma>;

/// A tile is cut into panels of 128-byte rows, one row for each token, swizzled.
constexpr int kPanelBytes = kChunkTokens * 128;

/// `summary` leaves out q and the outputs, and keeps only the states of pieces. `intermediates` is `outputs`
/// with the intermediate states, and `saving` with what stretches.cuh describes.
///
/// The reverse passes carry the state's gradient from the last token to the first. They take the output's
/// gradient as their values, and put out the gradient of v before beta scales it.
enum class Pass { summary, outputs, intermediates, saving, reverse_summary, reverse };

/// A convolution that q, k and v pass through first; see filter.cuh.
template <class WeightType, class StateType, int kTaps, bool kAddsBias>
struct Filter {
  using Weight = WeightType;
  using State = StateType;
  static constexpr int kWidth = kTaps;
  static constexpr bool kHasBias = kAddsBias;
};

template <int kHeadSize, Decay kDecayKind, Gate kGateKind, class Input, class GateType, class BetaType,
          class StateType, bool kStateValueFirst, Pass kPass, int kBlockCount, int kStageCount,
          int kPrepareWarpCount, class FilterType = void>
struct Config {
  using T = Input;
  using G = GateType;
  using Beta = BetaType;
  using State = StateType;
  using Filter = FilterType;
  static constexpr bool kFilters = !kSameType<Filter, void>;
  static constexpr int kHead = kHeadSize;
  static constexpr Gate kGate = kGateKind;
  static constexpr bool kUnbounded = kDecayKind == Decay::unbounded;
  static constexpr bool kScalarGate = kDecayKind == Decay::scalar;
  static constexpr bool kValueFirst = kStateValueFirst;
  static constexpr bool kSummary = kPass == Pass::summary || kPass == Pass::reverse_summary;
  static constexpr bool kReverse = kPass == Pass::reverse_summary || kPass == Pass::reverse;
  static constexpr bool kHasQueries = kPass != Pass::summary;
  static constexpr bool kReadsWithQueries = !kSummary && !kReverse;
  static constexpr bool kSaves = kPass == Pass::saving;
  static constexpr bool kKeepsStretches = kSaves || kPass == Pass::reverse;
  /// The chain rounds the state to bf16 anyway, and can store it while it waits for a product.
  static constexpr bool kKeepsOnChain = kKeepsStretches && kSameType<T, bf16>;
  static constexpr bool kKeepsIntermediates = kPass == Pass::intermediates;
  /// A key that writes the state is the sum of two bf16 parts, unless it is exact as it arrived. Where keys
  /// span few directions, nothing overwrites a rounding error, and under a slow gate it grows to several
  /// percent. In reverse, the two parts are the key and the query.
  static constexpr bool kHasExactKeys = kScalarGate && kSameType<T, bf16> && !kReverse;
  /// The blocks that share a head. Two have half its rows each, and prepare every other chunk for both.
  static constexpr int kBlocks = kBlockCount;
  static constexpr bool kIsPaired = kBlocks == 2;
  static constexpr int kStages = kStageCount;
  /// In a pair, the stages that take the partner's chunks.
  static constexpr int kGuestStages = kHasExactKeys ? 4 : 2;
  static constexpr int kOwnStages = kStages - (kIsPaired ? kGuestStages : 0);
  static constexpr int kPrepareWarps = kPrepareWarpCount;
  static_assert(kPrepareWarps <= kOwnStages);

  /// A step is 16 channels.
  static constexpr int kSteps = kHead / 16;
  static constexpr int kRows = kHead / kBlocks;
  static constexpr int kStateWarps = kRows / 16;
  static constexpr int kPanels = kHead / 64;
  static constexpr int kGatePanels = kScalarGate ? 0 : kHead * sizeof(G) / 128;
  static constexpr int kWritingPanels = kHasExactKeys ? 0 : 2 * kPanels;
  /// With the loader and the storing warp, in whole warpgroups.
  static constexpr int kThreads = round_up(kStateWarps + kPrepareWarps + 2, 4) * kWarpSize;

  /// An unbounded chunk decays by at most twice this many binades, and this power of two centres its factors
  /// on 1.
  static constexpr int kBias = kUnbounded ? 100 : 0;

  static CUKILN_DEVICE int rank() { return blockIdx.x % kBlocks; }
};

/// What a segment's first chunk starts from.
enum class Start : u8 { carried, zero, identity, given_state, piece_state };

/// In place of a count of tokens: the first follows a block's last chunk, and the others stop preparing
/// warps.
constexpr short kEndOfWork = -1, kStop = -2;

struct alignas(16) ChunkHeader {
  /// Zero if the chunk only reads or writes a state.
  short tokens;
  Start start;
  bool has_values;
  /// Set by the preparing warp; see precise.cuh.
  bool is_precise;
  /// It has tokens and is not precise, and no state is read or stored between it and the chunk before.
  bool is_plain;
  u8 head;
  /// Where the partner takes it.
  u8 guest_stage;
  int batch;
  int first_token;
  /// Where the state goes after this chunk, and before it.
  void* destination;
  void* intermediate;
  const void* source;
  union {
    /// Null unless the chunk is of a window.
    Evidence* evidence;
    ResidualTile* residuals;
    /// For a filter: the chunk's sequence, and where that begins.
    struct {
      int sequence, first_token;
    } origin;
  };
};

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
  CUKILN_DEVICE void set_transposed(Block block, const Vector<float, 2>& pair) {
    const u32 lane = fresh_lane_index();
#pragma unroll
    for (int i = 0; i < 2; ++i)
      entries[block][lane / 4 % 2][(lane % 4 * 2 + i) * 4 + lane / 8] = product_for_tf32(pair[i], 1);
  }
  CUKILN_DEVICE Vector<float, 2> get(Block block) const {
    return {entries[block][0][lane_index()], entries[block][1][lane_index()]};
  }
};

/// The keys scaled for writing the state, as `writing_address` lays them out. Before that g lies at the end,
/// where each step's keys overwrite only what has been read.
template <int kPanels>
struct WritingKeys {
  u8 writing[kPanels][kPanelBytes];
};
template <>
struct WritingKeys<0> {};

template <class C>
struct alignas(1024) Stage : WritingKeys<C::kWritingPanels> {
  static constexpr int kOperandPanels = C::kWritingPanels + 2 * C::kPanels;
  static constexpr int kAllPanels = kOperandPanels + C::kPanels;

  /// Each panel of k is followed by that of q. Preparation scales both in place, for reading the state.
  u8 keys_and_queries[C::kPanels][2][kPanelBytes];
  /// v, and at last the output. The block's own rows come first.
  u8 values[C::kPanels][kPanelBytes];

  /// Lists of 16 are ordered by `token_place`.
  union {
    /// Each channel's decay over the chunk.
    float decays[C::kSteps][16];
    /// Under a scalar gate: `update_scales` times the decay to the chunk's end, and the chunk's whole decay.
    struct {
      float write_scales[kChunkTokens];
      float whole_decay;
    };
  };
  PreciseTokenMatrix corrections;
  /// Under a scalar gate, going forward, times `update_scales`.
  TokenMatrix scores;
  /// 1 / |k|, beta / |k| and scale / |q|. A scalar gate puts the decay so far into the first and the last.
  /// In reverse the second is negative and has the decay so far, the first has the decay to the chunk's end,
  /// and `write_scales` is 1 / |k| alone.
  float key_scales[kChunkTokens];
  float update_scales[kChunkTokens];
  float query_scales[kChunkTokens];
  /// For tokens 2i and 2i + 1, and the two that lie eight further: how much of the first key the second has.
  u32 likenesses[4];
  ChunkHeader header;

  CUKILN_DEVICE bool has_alike_keys() const {
    const Vector<u32, 4> all = load<4>(likenesses);
    return (all[0] | all[1] | all[2] | all[3]) != 0;
  }
  CUKILN_DEVICE const u8* gates(int panel) const {
    return this->writing[C::kWritingPanels - C::kGatePanels + panel];
  }

  /// An element of a tile whose panels lie `kPanelStride` apart.
  template <class T, int kPanelStride = kPanelBytes>
  static CUKILN_DEVICE T* at(const u8* tile, int token, u32 channel) {
    const u32 byte = channel * sizeof(T);
    return (T*)(tile + byte / 128 * kPanelStride + swizzle128(token, byte % 128 / 16) + byte % 16);
  }
};

/// chunks.cu says who signals whom.
struct StageBarriers {
  Mbarrier loaded, prepared, computed, vacated, invited;
};

/// More than a loader can be ahead of its partner, since each item has at least one chunk.
constexpr int kMailboxes = 32;

template <class C>
struct Shared {
  /// The block's own, and then those for guests.
  Stage<C> stages[C::kStages];
  StageBarriers barriers[C::kStages];
  /// The items that the first block of a pair has taken from the queue, for the second.
  Mbarrier mail_delivered[kMailboxes];
  int mail[kMailboxes];
  /// For each preparing warp's `ChunkGate`.
  alignas(16) float intercepts[C::kPrepareWarps][C::kHead];
  /// The next for a preparing warp to take, counted over two laps of the ring.
  u32 next_chunk;

  static_assert(sizeof(Stage<C>) == Stage<C>::kAllPanels * kPanelBytes + kStageNoteBytes);
  static_assert(2 * C::kOwnStages + 4 <= kMailboxes || !C::kIsPaired);
};

/// One warp's place in the block's own ring, or in that of its guests.
template <class C>
struct Cursor {
  int index = 0;
  int phase = 0;

  CUKILN_DEVICE Stage<C>& stage() const { return dynamic_shared<Shared<C>>().stages[index]; }
  CUKILN_DEVICE StageBarriers& barriers() const { return dynamic_shared<Shared<C>>().barriers[index]; }
  CUKILN_DEVICE bool is_guest() const { return C::kIsPaired && index >= C::kOwnStages; }
  CUKILN_DEVICE Cursor following() const {
    const int first = is_guest() ? C::kOwnStages : 0, last = (is_guest() ? C::kStages : C::kOwnStages) - 1;
    return {index == last ? first : index + 1, phase ^ (index == last)};
  }
  CUKILN_DEVICE void advance() { *this = following(); }
};

/// Goes through all the chunks in order. In a pair they come from the two rings in turn.
template <class C>
struct Turns {
  Cursor<C> now{C::rank() == 0 ? 0 : C::kOwnStages};
  Cursor<C> next{!C::kIsPaired ? 1 : C::rank() == 0 ? C::kOwnStages : 0};

  CUKILN_DEVICE void advance() {
    const Cursor<C> later = (C::kIsPaired ? now : next).following();
    now = next, next = later;
  }
};

/// This lane's row address for one step of one of a stage's tiles.
template <Order kOrder, int kPanelStride = kPanelBytes, class C>
CUKILN_DEVICE u32 step_address(const Stage<C>& stage, const u8* tile, int step) {
  const auto [token, eighth] = step_row_of_lane<kOrder>();
  const u32 first = swizzle128(token, eighth);
  // In this order, all tiles share four addresses and differ by constants.
  const int tile_offset = tile - reinterpret_cast<const u8*>(&stage);
  return ((shared_address(&stage) + first) ^ (step % 4 * 32)) + tile_offset + step / 4 * kPanelStride;
}

/// Eight channels of the writing keys are two blocks for each part: its first and last eight tokens.
constexpr int kPartBytes = 2 * 128;

/// This lane's row address for one step of the writing keys.
template <Order kOrder, class C>
CUKILN_DEVICE u32 writing_address(const Stage<C>& stage, int part, int step) {
  const auto [token, eighth] = step_row_of_lane<kOrder>();
  return shared_address(stage.writing) + ((2 * step + eighth) * 2 + part) * kPartBytes + 16 * token;
}

}  // namespace cukiln::delta
