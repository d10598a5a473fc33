// What the host hands to the kernels of both delta rules. Both sides include this file.
#pragma once

#include <cukiln/device/arguments.cuh>

#include "common/filter_arguments.cuh"

namespace cukiln::delta {

/// One tensor-core tile, and short enough that a bounded gate's decay over it stays within f32's range.
inline constexpr int kChunkTokens = 16;
/// A stretch: training keeps a state for each, and works out their gradients independently.
inline constexpr int kStretchTokens = 64;
/// Added to a squared norm before its root is taken.
inline constexpr float kNormEpsilon = 1e-6F;

/// How g becomes the logarithm of the decay.
enum class Gate { lower_bound, softplus, activated };

/// KDA has a decay for each channel. Where it is `bounded`, a chunk's whole decay is a normal f32. Gated
/// DeltaNet has one for the whole head.
enum class Decay { bounded, unbounded, scalar };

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

/// The convolution in front of `fused_fwd`. Its channels are those of q, then of k, then of v, and its states
/// lie in the slots of the recurrence's.
struct Filtering {
  FilterWeights weights;
  FilterStates states;
  int key_heads;
};

struct Checkpoints {
  Integers positions;
  Slots states;
};

/// The state before every `tokens` tokens, as (batch, states, heads, ...). Packed sequences follow each
/// other. Training's are laid out as in stretches.cuh.
struct Intermediates {
  void* data;
  long states;
  int tokens;
};

/// A run of one sequence's tokens: all of them, or one piece of a split.
struct Segment {
  int sequence;
  int begin;
  int end;
  /// Its place in `Schedule::piece_states`, or -1 if the sequence is whole.
  int piece;
  /// Its sequence's place in `Schedule::split_sequences`.
  int split;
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
  Queue windows;
  Queue summaries;
  int split_sequences;
};

inline constexpr int kLargestHead = 128;

/// What decides whether a head of a split sequence forgets; see forgetting.cuh. Each entry is the bits of a
/// magnitude, starts at zero and only rises.
struct Evidence {
  /// The largest entry of any window's transition.
  unsigned leak;
  /// By row of the state: the most that the initial state holds or a token writes, and, inverted, the least
  /// mean size that a window leaves.
  unsigned largest[kLargestHead];
  unsigned inverted_least[kLargestHead];
};

/// The workspace, which `delta_schedule` sets up. Without `counters`, blocks take whole sequences in turn.
struct Schedule {
  ScheduleCounters* counters;
  /// Longest first.
  Segment* output_segments;
  /// Every piece that another follows.
  Segment* summary_segments;
  SplitSequence* split_sequences;
  /// For each split sequence and head.
  Evidence* evidence;
  /// Where each packed sequence's intermediate states begin.
  long* first_intermediates;
  /// Two square matrices for each piece and head. The first is the state that the piece before builds from
  /// zero, and later the state that this one starts from. The second, transposed, is what the piece before
  /// does to the state that it is given.
  float* piece_states;
  /// The longest piece. A sequence is split if it needs more than two.
  int piece_tokens;
  /// The end of a piece that is tried in place of the whole. With 0, no head forgets.
  int window_tokens;
  int max_pieces;
  int max_split_sequences;
};

inline constexpr int kScheduleThreads = 256;
inline constexpr int kSurveyThreads = 256;
inline constexpr int kSurveyBlocksPerSm = 2;
/// Tokens that a block of `delta_survey` reads in one go.
inline constexpr int kSurveyTokens = 128;
/// Rows of the state that one block of `delta_chain` carries.
inline constexpr int kChainRows = 16;

/// What a stage of `delta_chunks` holds beside its tiles.
inline constexpr int kStageNoteBytes = 2048;
/// What a block holds beside its stages.
inline constexpr int kBlockNoteBytes = 6144;

}  // namespace cukiln::delta
