// The argument of the MLA decode kernels, and the sizes that host and device share.
#pragma once

#include "attention/latent.cuh"

namespace cukiln::attention::mla {

/// Longer requests are cut to this.
constexpr int kMaxLength = 1 << 30;
/// The tokens that are copied at once and that one warp scores. They lie in one page.
constexpr int kChunkTokens = 16;
/// In shared memory, channels lie in panels of this many, and tokens or rows in groups of this many.
constexpr int kPanelChannels = 64, kGroupRows = 8;
/// A row of partial results is followed by its reference score, its sum of weights, and padding.
constexpr int kPartialFloats = kLatent + 4;
/// Shared memory besides tiles, queries and weights.
constexpr int kBookkeepingBytes = 3072;
constexpr int kSummerWarps = 8;
constexpr int kMergeThreads = 256;

/// Whether warps of their own multiply the keys. Widening e4m3 keys for 32 rows and weighing them takes one
/// warpgroup longer than memory does; wider bands leave no registers for another.
constexpr bool has_multipliers(bool is_hopper, bool is_fp8, i64 band_rows) {
  return is_hopper && is_fp8 && band_rows == 32;
}

/// A tensor by request, draft and head, with strides in elements.
struct Rows {
  void* data;
  i64 request_stride, draft_stride, head_stride;
};

/// Says of a slot of partial results which piece of which request it holds.
struct alignas(16) Split {
  int request;
  /// A slot is unused if its request has fewer than two.
  int pieces;
  int piece;
  int first_slot;
};

struct Problem {
  Rows q, out, lse;
  const char* cache;
  /// In bytes.
  i64 page_stride, token_stride;
  const int* block_tables;
  i64 table_stride;
  const int* seq_lens;
  /// All three are null where no request is cut.
  int* slots_used;
  Split* splits;
  float* partials;
  int batch_size, heads, drafts, page_size, num_pages;
  /// The tokens that a row of the table can name.
  int capacity;
  /// The length of a piece, or 0 to cut wherever that balances the blocks.
  int piece_tokens;
  /// What reading a request's queries and writing its results cost, in tiles. 0 with `piece_tokens`.
  int request_cost;
  bool causal;
  /// Turns a product of query and key into a score in base 2.
  float score_scale;
  float value_scale, empty_lse;
  FaultSink faults;
};

}  // namespace cukiln::attention::mla
