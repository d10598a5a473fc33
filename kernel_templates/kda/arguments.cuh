// What the host hands to the KDA kernels. Both sides include this file.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln::kda {

/// One tensor-core tile, and short enough that a bounded gate's decay over it stays within f32's range.
inline constexpr int kChunkTokens = 16;
/// Added to a squared norm before its root is taken.
inline constexpr float kNormEpsilon = 1e-6F;

/// How g becomes the logarithm of the decay.
enum class Gate { lower_bound, softplus, activated };

/// A tensor of (batch, tokens, heads, ...). Strides count elements.
struct Rows {
  void* data;
  long batch_stride;
  long token_stride;
  long head_stride;
};

/// A table of int32 or int64. `data` is null if there is none.
struct Integers {
  const void* data;
  long row_stride;
  int columns;
  bool are_64_bit;
};

/// States by slot. Without `indices`, a sequence's slot is its own number.
struct Slots {
  void* data;
  long slot_stride;
  long slots;
  Integers indices;
  /// A slot that stands for none, as negative ones do.
  long padding;
};

struct Problem {
  Rows q, k, v, g, beta, out;
  const float* a_log;
  const float* dt_bias;
  Integers offsets;
  Slots initial;
  Slots final;
  /// In each row of the batch.
  int tokens;
  int sequences;
  int value_heads;
  int value_heads_per_key_head;
  float scale;
  float lower_bound;
  bool normalises;
  /// What the sigmoid of beta is multiplied by; 0 takes beta as it is.
  float beta_sigmoid_factor;
  FaultSink faults;
};

struct TensorMaps {
  TensorMap q, k, v, g;
};

struct Checkpoints {
  Integers positions;
  Slots states;
};

/// A run of one sequence's tokens: all of them, or one piece of a split.
struct Segment {
  int sequence;
  int begin;
  int end;
  /// Its place in `Schedule::piece_states`, or -1 if the sequence is whole.
  int piece;
};

struct SplitSequence {
  int sequence;
  int first_piece;
  int pieces;
};

/// Work that blocks share out among themselves as they come free.
struct Queue {
  int segments;
  int items_taken;
};

struct ScheduleCounters {
  Queue outputs;
  Queue summaries;
  int split_sequences;
};

/// The workspace. `kda_schedule` fills in all but `piece_states`.
struct Schedule {
  ScheduleCounters* counters;
  /// Longest first.
  Segment* output_segments;
  /// Every piece that another follows.
  Segment* summary_segments;
  SplitSequence* split_sequences;
  /// Two square matrices for each piece and head. The first is the state that the piece builds from zero,
  /// and later the state that it starts from. The second, transposed, is what it does to the state that it is
  /// given.
  float* piece_states;
  /// The longest piece. A sequence is split if it needs more than two.
  int piece_tokens;
  int max_pieces;
  int max_split_sequences;
};

inline constexpr int kScheduleThreads = 256;
/// Rows of the state that one block of `kda_chain` carries.
inline constexpr int kChainRows = 16;
/// A stage of `kda_chunks` holds a chunk's bf16 tiles: q, k, v and the two parts of the writing keys.
inline constexpr int kStageTiles = 5;
/// What it holds beside them.
inline constexpr int kStageNoteBytes = 2048;

}  // namespace cukiln::kda
