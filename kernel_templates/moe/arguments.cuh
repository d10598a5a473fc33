// Kernel arguments that the host and the device share.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln::moe {

/// What a thread of `place_slots` sorts at a time.
constexpr int kTileSlotsPerThread = 6;
/// The scales of one row that a lane gathers.
constexpr int kGatheredScales = 16;

/// A value for each slot of each token.
template <class T>
struct SlotTable {
  T* data;
  i64 row_stride;
};

/// The slots cut into `count` chunks, a block each. `table` has a row of counts for each chunk, or is null.
struct Chunks {
  int* table;
  unsigned slots;
  unsigned chunk_slots;
  unsigned count;
};

/// A null address stands for a tensor that was not given.
struct RouterArguments {
  const void* logits;
  i64 logits_stride;
  const float* bias;
  const unsigned char* mask;
  const unsigned char* fix_routing_mask;
  const int* to_physical_map;
  const int* logical_count;
  i64* unmapped_topk_idx;
  i64 unmapped_stride;
  i64* topk_idx;
  float* topk_weights;
  FaultSink faults;
  float scaling_factor;
  int ep_rank;
  int tp_rank;
};

/// What `topk_gate_forward` has beyond them.
struct GateArguments : RouterArguments {
  const float* image_bias;
  const unsigned char* image_token_mask;
  const unsigned char* force_random;
  float* scores;
  unsigned seed;
};

/// The maps of an expert-major buffer.
struct MapArguments {
  int* pos_to_expert;
  int* pos_to_token;
  int* pos_to_token_topk;
  int* token_topk_to_pos;
  int* expert_start;
  int* expert_end;
  int* num_tokens_per_expert;
  int* host_counts;
  FaultSink faults;
  int capacity;
  /// The rows that each expert owns in the masked layout; -1 where experts follow one another.
  int expert_rows;
};

struct ExpandArguments {
  const char* x;
  i64 x_stride_bytes;
  char* out;
  const unsigned* sf;
  i64 sf_strides[2];
  unsigned* out_sf;
  i64 out_sf_strides[2];
  SlotTable<const int> token_topk_to_pos;
  const int* pos_to_expert;
  FaultSink faults;
  int tokens;
  int capacity;
  /// How many rows of the buffer each token's warps check for padding.
  int rows_per_token;
};

struct ReduceArguments {
  const void* x;
  i64 x_stride;
  const float* x_sf;
  SlotTable<const float> topk_weights;
  SlotTable<const int> token_topk_to_pos;
  const float* sf;
  void* out;
  i64 out_stride;
  /// Where the sums are added to `out`, the sigmoids of these weight its rows.
  const bf16* out_logits;
  FaultSink faults;
  int tokens;
  int capacity;
};

struct CastArguments {
  const void* x;
  i64 x_stride;
  unsigned char* out;
  unsigned* out_sf;
  i64 sf_row_stride;
  i64 sf_column_stride;
  int tokens;
  /// A token's row is cut into this many parts, a block each, of `part_threads` runs.
  int parts;
  int part_threads;
  bool zero_padding;
};

}  // namespace cukiln::moe
