// What a block of `delta_gradients` keeps in shared memory, and how it gets there and back.
#pragma once

#include <cukiln/device/async_copy.cuh>
#include "delta/bwd/arguments.cuh"
#include "delta/stretches.cuh"

namespace cukiln::delta {

constexpr int kChunks = kStretchTokens / kChunkTokens;
/// Pairs of chunks, the second not after the first.
constexpr int kChunkPairs = kChunks * (kChunks + 1) / 2;
CUKILN_DEVICE int pair_index(int later, int earlier) { return later * (later + 1) / 2 + earlier; }

template <int kHeadSize, bool kHasScalarGate, Gate kGateKind, class Input, class GateType, class BetaType,
          bool kHasRoom>
struct GradientConfig {
  using T = Input;
  using G = GateType;
  using Beta = BetaType;
  static constexpr int kHead = kHeadSize;
  static constexpr bool kScalarGate = kHasScalarGate;
  static constexpr Gate kGate = kGateKind;
  /// Whether each phase has tiles of its own, which then load during the other.
  static constexpr bool kOverlaps = kHasRoom;
  static constexpr int kWarps = kHead / 16;
  static constexpr int kThreads = kWarps * kWarpSize;
};

/// One head of one stretch.
struct Item {
  Stretch stretch;
  int head;
  int key_head;
  /// Its place among the records and the parts.
  u32 record;
};

/// A stretch's rows of a tensor, in swizzled panels of 128 bytes. A thread always copies the same pieces, so
/// it needs no barrier between storing a tile and loading the next.
template <class T, int kHead>
struct alignas(1024) RowTile {
  static constexpr int kRun = 16 / sizeof(T), kRowPieces = kHead / kRun;
  static constexpr int kRowsAtOnce = 2 * kHead / kRowPieces;
  using Piece = Vector<T, kRun>;

  u8 panels[kHead * sizeof(T) / 128][kStretchTokens * 128];

  CUKILN_DEVICE T* at(int token, u32 channel) {
    const u32 byte = channel * sizeof(T);
    return reinterpret_cast<T*>(panels[byte / 128] + swizzle128(token, byte % 128 / 16) + byte % 16);
  }

  /// Calls `visit(token, in shared memory, in the tensor)` for each of this thread's pieces.
  template <class Visit>
  CUKILN_DEVICE void for_own_pieces(const Rows& rows, const Stretch& stretch, int head, Visit visit) {
    const u32 thread = warp_index() * kWarpSize + fresh_lane_index();
    const u32 first = thread / kRowPieces, channel = thread % kRowPieces * kRun;
    T* const own = at(first, channel);
    T* there = row_of<T>(rows, stretch.batch, stretch.first_token + first, head) + channel;
#pragma unroll
    for (int row = 0; row < kStretchTokens; row += kRowsAtOnce, there += kRowsAtOnce * rows.token_stride)
      visit(int(first + row), own + row * 128 / sizeof(T), there);
  }

  /// Missing tokens become zeros.
  CUKILN_DEVICE void start_loading(const Rows& rows, const Stretch& stretch, int head) {
    for_own_pieces(rows, stretch, head, [&](int token, T* piece, const T* source) {
      copy_async_16(shared_address(piece), source, token < stretch.tokens);
    });
  }

  /// Stores `change(token, piece)`.
  template <class Change>
  CUKILN_DEVICE void store_to(const Rows& rows, const Stretch& stretch, int head, Change change) {
    Piece pieces[kStretchTokens / kRowsAtOnce];
    int read = 0, written = 0;
    for_own_pieces(rows, stretch, head,
                   [&](int token, T* piece, T*) { pieces[read++] = change(token, load<kRun>(piece)); });
    for_own_pieces(rows, stretch, head, [&](int token, T*, T* destination) {
      if (token < stretch.tokens) store_global(destination, pieces[written]);
      ++written;
    });
  }
  CUKILN_DEVICE void store_to(const Rows& rows, const Stretch& stretch, int head) {
    store_to(rows, stretch, head, [](int, const Piece& piece) { return piece; });
  }

  /// This lane's row address for a chunk's tokens and 16 channels of 16-bit values.
  template <Order kOrder>
  CUKILN_DEVICE u32 address(int chunk, u32 step) {
    const auto [token, eighth] = step_row_of_lane<kOrder>();
    return (shared_address(this) + swizzle128(token, eighth) ^ (step % 4 * 32)) +
           step / 4 * sizeof panels[0] + chunk * kChunkTokens * 128;
  }

  /// The warp's 16 channels, as rows, by a chunk's tokens.
  CUKILN_DEVICE Tile channels(int chunk) {
    if constexpr (sizeof(T) == 2) {
      return widen_tile<T>(load_blocks<true>(address<Order::channels_first>(chunk, warp_index())));
    } else {
      Tile tile;
#pragma unroll
      for (int i = 0; i < 8; ++i) tile[i] = entry(chunk, i);
      return tile;
    }
  }
  CUKILN_DEVICE Blocks channels_in_bf16(int chunk) {
    return kSameType<T, bf16> ? load_blocks<true>(address<Order::channels_first>(chunk, warp_index()))
                              : narrow_tile(channels(chunk));
  }
  CUKILN_DEVICE void set_channels(int chunk, const Tile& tile) {
    if constexpr (sizeof(T) == 2) {
      store_blocks<true>(address<Order::channels_first>(chunk, warp_index()), narrow_tile<T>(tile));
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) entry(chunk, i) = tile[i];
    }
  }

 private:
  CUKILN_DEVICE T& entry(int chunk, int i) {
    T* const place = at(lane_index() % 4 * 2 + i % 2, 16 * warp_index() + i / 2 % 2 * 8 + lane_index() / 4);
    return place[(chunk * kChunkTokens + i / 4 * 8) * 128 / sizeof(T)];
  }
};

/// A number for each token of a stretch.
struct alignas(16) TokenList {
  float numbers[kChunks][kChunkTokens];

  CUKILN_DEVICE float& operator[](u32 token) {
    return numbers[token / kChunkTokens][token_place(token % kChunkTokens)];
  }
  CUKILN_DEVICE Vector<float, 4> columns(int chunk) const { return tokens_of_lane(numbers[chunk]); }
  CUKILN_DEVICE Vector<float, 2> rows(int chunk) const {
    const float* const first = numbers[chunk] + token_place(lane_index() / 4);
    return {first[0], first[token_place(8)]};
  }
};

/// The gradient of what ties one chunk's tokens, as rows, to those of the same or an earlier chunk. In bf16.
struct alignas(128) PairGradient {
  u32 pairs[4][kWarpSize];

  CUKILN_DEVICE void set(const Blocks& blocks) {
#pragma unroll
    for (int block = 0; block < 4; ++block) pairs[block][lane_index()] = blocks[block];
  }
  /// Right operands of `add_product`, to sum over the earlier tokens and over the later ones.
  CUKILN_DEVICE Blocks over_earlier() const {
    const u32 lane = lane_index();
    return load_blocks(shared_address(pairs[lane / 16 + lane / 8 % 2 * 2]) + 16 * (lane % 8));
  }
  CUKILN_DEVICE Blocks over_later() const {
    return load_blocks<true>(shared_address(pairs) + 16 * lane_index());
  }
};

template <class C>
struct GradientShared {
  using Rows16 = RowTile<typename C::T, C::kHead>;
  using GateRows = RowTile<typename C::G, C::kHead>;

  /// What sums over the value channels.
  struct Values {
    /// The gradient of the output, and that of v before beta scales it.
    Rows16 gradients[2];
    ResidualTile residuals[C::kWarps][kChunks];
  };
  /// What a key channel needs. Their gradients take their places.
  struct Keys {
    Rows16 q, k;

    CUKILN_DEVICE Rows16& operator[](int which) { return (&q)[which]; }
  };

  /// Of the scores between queries and keys, and of the overlaps between keys. The diagonal is zero.
  PairGradient scores[kChunkPairs], overlaps[kChunkPairs];
  /// Each warp's sums over its channels: of q and k times their gradients, and of a scalar gate's gradient.
  float channel_sums[3][C::kWarps][kStretchTokens];
  TokenList betas, beta_gradients, own_scores;
  /// For q and for k: 1 / |x|, and x's share in its own gradient.
  TokenList inverse_norms[2], shares[2];
  /// Of a scalar gate: the log2 of the decay through each token, that decay, the one from there to the end,
  /// and the gate's derivatives. Then each warp's part of its gradient at the first token.
  TokenList decays_so_far, reading_decays, writing_decays, by_gate, by_a_log;
  float from_state[C::kWarps];
  alignas(1024) u8 tiles[1024];

  CUKILN_DEVICE Values& values() { return *reinterpret_cast<Values*>(tiles); }
  CUKILN_DEVICE Keys& keys() { return *reinterpret_cast<Keys*>(&values() + C::kOverlaps); }
  CUKILN_DEVICE GateRows& gates() { return *reinterpret_cast<GateRows*>(&keys() + 1); }

  /// What normalises and scales a chunk of q, or of k.
  CUKILN_DEVICE Vector<float, 4> unit_scales(int which, int chunk, const Problem& problem) const {
    Vector<float, 4> scales = inverse_norms[which].columns(chunk);
#pragma unroll
    for (float& scale : scales.items) scale *= which == 0 ? problem.scale : 1;
    return scales;
  }
  CUKILN_DEVICE float sum_of_warps(int which, int token) const {
    float sum = 0;
#pragma unroll
    for (int warp = 0; warp < C::kWarps; ++warp) sum += channel_sums[which][warp][token];
    return sum;
  }
};

template <class C>
CUKILN_DEVICE GradientShared<C>& gradient_shared() {
  static_assert(sizeof(GradientShared<C>) <= kGradientNoteBytes + sizeof(GradientShared<C>::tiles));
  return dynamic_shared<GradientShared<C>>();
}

}  // namespace cukiln::delta
