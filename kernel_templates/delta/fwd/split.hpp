// Decides from a call's shapes alone how long the pieces of a sequence may be.
#pragma once

#include <cstdint>

namespace cukiln::delta {

struct Workload {
  /// Of each row of the batch. A packed batch has one row.
  std::int64_t tokens;
  std::int64_t rows;
  std::int64_t sequences;
  std::int64_t value_heads;
  std::int64_t head_size;
  /// Whether two blocks can share a head.
  bool can_pair;
  bool has_scalar_gate;
  bool has_lower_bound;
  /// Whether heads that forget may skip what lies before a window.
  bool tries_windows;
};

/// All zero if no sequence is split.
struct Split {
  std::int64_t piece_tokens = 0;
  /// Bounds that hold whatever the lengths of a packed batch are.
  std::int64_t max_pieces = 0;
  std::int64_t max_split_sequences = 0;
  /// As in `Schedule`.
  std::int64_t window_tokens = 0;
};

/// Sequences of more than two such pieces are split. 0 splits none.
Split split_into(const Workload& workload, std::int64_t piece_tokens);

/// The split that is expected to be fastest.
Split choose_split(const Workload& workload);

std::int64_t piece_state_bytes(const Workload& workload, const Split& split);

}  // namespace cukiln::delta
