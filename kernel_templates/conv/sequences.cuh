// Finds a sequence's tokens and slots. Both come from device memory, so neither is trusted.
#pragma once

#include <cukiln/device/faults.cuh>

#include "conv/arguments.cuh"

namespace cukiln::conv {

CUKILN_DEVICE i64 entry_of(const Table& table, int index) {
  if (table.is_64_bit) return static_cast<const i64*>(table.data)[index * table.stride];
  return static_cast<const int*>(table.data)[index * table.stride];
}

struct Sequence {
  int row;
  int begin;
  int length;
};

CUKILN_DEVICE Sequence sequence_at(const Convolution& conv, int index, bool reports) {
  if (conv.offsets.data == nullptr) return {index, 0, conv.tokens};
  const i64 begin = entry_of(conv.offsets, index), end = entry_of(conv.offsets, index + 1);
  if (reports && are_bad_offsets(begin, end, i64{conv.tokens})) report(conv.faults, FaultCause::bad_offsets);
  const auto clamped = [&](i64 token) { return static_cast<int>(max(min(token, i64{conv.tokens}), i64{0})); };
  return {0, clamped(begin), max(clamped(end) - clamped(begin), 0)};
}

/// -1 for padding, and for a slot past the pool.
CUKILN_DEVICE i64 slot_of(const Convolution& conv, const SlotChoice& choice, int sequence, bool reports) {
  if (choice.slots.data == nullptr) return sequence;
  const i64 slot = entry_of(choice.slots, sequence);
  if (slot < 0 || slot == choice.padding) return -1;
  if (reports && slot >= choice.count) report(conv.faults, FaultCause::bad_slot);
  return slot < choice.count ? slot : -1;
}

/// Where a token stands in its sequence. One that belongs to none has zeros.
struct Place {
  int tokens_before;
  /// Itself among them.
  int tokens_left;
};

CUKILN_DEVICE Place place_of(const Convolution& conv, int token) {
  if (conv.sequences == 0) return {};
  int found = 0;
  // As unsigned numbers, the negative offsets that pad a table's end are in order.
#pragma unroll 1
  for (int past = conv.offsets.data != nullptr ? conv.sequences : 1; past - found > 1;) {
    const int middle = (found + past) / 2;
    (static_cast<u64>(entry_of(conv.offsets, middle)) <= token ? found : past) = middle;
  }
  const Sequence sequence = sequence_at(conv, found, false);
  const int position = token - sequence.begin;
  return position >= 0 && position < sequence.length ? Place{position, sequence.length - position} : Place{};
}

}  // namespace cukiln::conv
