// What the descriptions that hold a short causal convolution share, and its reference.
#pragma once

#include <optional>
#include <span>

#include "common/filter_arguments.cuh"
#include "common/gating.hpp"

namespace cukiln {

inline Size filter_width(Operation& op) {
  return op.size("width", "Taps of the convolution").between(2, 4).usual(4);
}
inline FilterStates filter_states_of(const TensorView& view) {
  return {view.data, view.strides[0], view.strides[1], view.strides[2], static_cast<int>(view.shape[2])};
}

void check_filter_states(const Operation& op, i64 width, i64 columns, DType dtype, DType state_dtype);
/// Refuses a batch of equal lengths whose drafts cannot fit.
void check_room_for_drafts(const Operation& op, i64 width, i64 columns, i64 tokens);
/// The sequences of a call: the rows of its batch, or those that `offsets` packs into one.
i64 count_sequences(const Call& call, const Size& batch, const Tensor& offsets);
/// Sequences of any length, some of them empty, that cover the tokens.
void draw_offsets(const TensorView& offsets, i64 tokens, host::Random& random);

// ---- On the host, in f64 ----

/// An entry of an i32 or i64 table.
i64 entry_of(const TensorView& table, i64 row, i64 column = 0);

/// A sequence's entry in a table of slots, or -1 if it is padding or out of range.
i64 slot_in(const TensorView& table, i64 sequence, i64 slots, i64 padding);

/// The tokens of one sequence.
struct TokenRange {
  TokenRange(const TensorView& offsets, i64 tokens, i64 sequence);

  i64 length() const { return end - begin; }
  /// Zeroes them in a tensor of (batch, tokens, ...).
  void clear(TensorView tensor) const;

  i64 batch;
  i64 begin = 0;
  i64 end;
};

struct HostFilter {
  /// `columns` of a slot, or zeros if there are no such states or the slot is -1, and then the sequence.
  std::vector<double> inputs(const TokenRange& range, i64 channel, const TensorView& states, i64 slot,
                             i64 first_column, i64 columns) const;
  /// Before the activation, for the token that is the last of these inputs.
  double sum(i64 channel, std::span<const double> latest) const;
  /// Writes the results of the tokens that end these inputs.
  void convolve(const TokenRange& range, i64 channel, std::span<const double> all,
                const TensorView& out) const;
  /// Steps a slot of the pool through a sequence, whose tokens are drafts if `accepted` is given. False, with
  /// nothing written, if they or the slot do not fit.
  bool update(const TokenRange& range, const TensorView& pool, i64 slot, std::optional<i64> accepted,
              const TensorView& out) const;

  TensorView x, weight, bias;
  bool has_silu;
};

}  // namespace cukiln
