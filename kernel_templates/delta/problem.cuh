// Finds a sequence's tokens and states. Offsets and slots come from device memory, so none is trusted.
#pragma once

#include <cukiln/device/faults.cuh>
#include <cukiln/device/global_store.cuh>
#include "delta/activations.cuh"

namespace cukiln::delta {

CUKILN_DEVICE i64 integer_at(const Integers& table, int row, int column = 0) {
  const i64 index = row * table.row_stride + column;
  return table.are_64_bit ? static_cast<const i64*>(table.data)[index]
                          : static_cast<const int*>(table.data)[index];
}

struct Span {
  int batch;
  int begin;
  int end;
};

CUKILN_DEVICE Span span_of(const Problem& problem, int sequence) {
  if (problem.offsets.data == nullptr) return {sequence, 0, problem.tokens};
  const i64 begin = min(max(integer_at(problem.offsets, sequence), i64{0}), i64{problem.tokens});
  const i64 end = min(max(integer_at(problem.offsets, sequence + 1), begin), i64{problem.tokens});
  return {0, static_cast<int>(begin), static_cast<int>(end)};
}

CUKILN_DEVICE void check_span(const Problem& problem, int sequence) {
  const Integers& offsets = problem.offsets;
  if (offsets.data != nullptr &&
      are_bad_offsets(integer_at(offsets, sequence), integer_at(offsets, sequence + 1), i64{problem.tokens}))
    report(problem.faults, FaultCause::bad_offsets);
}

CUKILN_DEVICE void check_slot(const Problem& problem, const Slots& states, int sequence, int column = 0) {
  if (states.indices.data == nullptr) return;
  const i64 slot = integer_at(states.indices, sequence, column);
  if (slot >= states.slots && slot != states.padding) report(problem.faults, FaultCause::bad_slot);
}

template <class T>
CUKILN_DEVICE T* row_of(const Rows& rows, int batch, int token, int head) {
  return static_cast<T*>(rows.data) + batch * rows.batch_stride + token * rows.token_stride +
         head * rows.head_stride;
}

/// -1 for padding, and for a slot out of range.
CUKILN_DEVICE i64 slot_of(const Slots& states, int sequence, int column = 0) {
  const i64 slot = states.indices.data == nullptr ? sequence : integer_at(states.indices, sequence, column);
  return slot < 0 || slot >= states.slots || slot == states.padding ? -1 : slot;
}

/// Null if there are no such states, or no such slot.
template <class State, int kHead>
CUKILN_DEVICE State* state_of(const Slots& states, int sequence, int head, int column = 0) {
  if (states.data == nullptr) return nullptr;
  const i64 slot = slot_of(states, sequence, column);
  if (slot < 0) return nullptr;
  return static_cast<State*>(states.data) + slot * states.slot_stride + i64{head} * kHead * kHead;
}

/// The first of a piece's two matrices.
template <int kHead>
CUKILN_DEVICE float* piece_state_of(const Problem& problem, const Schedule& schedule, int piece, int head) {
  return schedule.piece_states + (i64{piece} * problem.value_heads + head) * 2 * kHead * kHead;
}

}  // namespace cukiln::delta
