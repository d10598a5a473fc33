// The argument of the paged decode kernel, shared by host and device code.
#pragma once

#include <cukiln/device/fault_sink.cuh>

namespace cukiln::attention {

/// Longer requests are cut to this.
constexpr int kMaxLength = 1 << 30;
/// Tensor cores take query rows in blocks of this many.
constexpr int kBlockRows = 8;
/// A row of partial results is followed by its largest score, its sum of weights, and padding.
constexpr int kRowExtras = 4;

/// Strides are in bytes.
struct PagedCache {
  const char* data;
  long page_stride, token_stride, head_stride;
};

/// (tokens, heads, head size), with strides in elements.
struct HeadRows {
  void* data;
  long token_stride, head_stride;
};

struct PageTable {
  const int* pages;
  /// Null for a block table, whose rows are `row_stride` apart.
  const int* indptr;
  /// With `indptr`, the tokens in each request's last page; otherwise in the whole request.
  const int* lengths;
  long row_stride;
  /// The entries of `pages`, or of one row of a block table.
  int width;
  int num_pages;
};

struct DecodeProblem {
  HeadRows q, out;
  PagedCache keys, values;
  PageTable table;
  const float* sinks;
  float* lse;
  float* partials;
  /// How many pieces fit in `partials`.
  long partial_slots;
  int batch_size;
  /// A block serves 2^team_log2 bands at once.
  int team_log2;
  /// kMaxLength without a window.
  int window_left;
  /// The length of a piece, or 0 to cut wherever that balances the blocks.
  int piece_tokens;
  bool drafts_see_each_other;
  /// A product x of query and key scores score_scale * x, or soft_cap * tanh(score_scale * x), in base 2.
  float score_scale, soft_cap;
  float value_scale;
  FaultSink faults;
};

}  // namespace cukiln::attention
