#include "delta/reference.hpp"

#include <algorithm>
#include <numeric>

namespace cukiln::delta {
namespace {

using host::Elements;

bool has_slot(const TensorView& states, i64 slot) { return states && slot >= 0 && slot < states.shape[0]; }

}  // namespace

Recurrence::Recurrence(const Sequences& description, const Call& call, i64 sequence, i64 head)
    : HeadTokens(description, call, sequence, head), op_(description), state_(size_ * size_) {}

i64 Recurrence::entry(const TensorView& table, i64 column) const {
  return table ? integer_at(table, sequence_, column) : sequence_;
}

bool Recurrence::is_padding(const TensorView& states, i64 slot) const {
  const bool is_by_sequence = &states == &call_[op_.initial_state] || &states == &call_[op_.final_state];
  return !is_by_sequence && slot == call_.values.get_or(op_.padding_slot, -1);
}

bool Recurrence::read(const TensorView& states, i64 slot) {
  if (!has_slot(states, slot) || is_padding(states, slot)) return false;
  const Elements stored(states);
  for (i64 i = 0; i < size_; ++i) {
    for (i64 j = 0; j < size_; ++j) {
      state_[call_[op_.value_first] ? i * size_ + j : j * size_ + i] = stored.get(slot, head_, i, j);
    }
  }
  return true;
}

void Recurrence::write(const TensorView& states, i64 slot) const {
  if (has_slot(states, slot) && !is_padding(states, slot)) write_at(states, slot);
}

void Recurrence::write_intermediate(TensorView states, i64 index) const {
  states.data = static_cast<char*>(states.data) + batch_ * states.strides[0] * size_of(states.dtype);
  --states.rank;
  std::shift_left(std::begin(states.shape), std::end(states.shape), 1);
  std::shift_left(std::begin(states.strides), std::end(states.strides), 1);
  if (has_slot(states, index)) write_at(states, index);
}

void Recurrence::write_at(const TensorView& states, i64 slot) const {
  const Elements stored(states);
  for (i64 i = 0; i < size_; ++i) {
    for (i64 j = 0; j < size_; ++j) {
      stored.set(state_[call_[op_.value_first] ? i * size_ + j : j * size_ + i], slot, head_, i, j);
    }
  }
}

void Recurrence::step(i64 position) {
  advance(state_, position);
  const std::vector<double> query = unit_vector(call_[op_.q], begin_ + position);
  for (i64 row = 0; row < size_; ++row) {
    const double output =
        scale() * std::transform_reduce(query.begin(), query.end(), &state_[row * size_], 0.0);
    Elements(call_[op_.out]).set(output, batch_, begin_ + position, head_, row);
  }
}

void Recurrence::write_zero_outputs() const {
  for (i64 token = begin_; token < end_; ++token) {
    for (i64 row = 0; row < size_; ++row) Elements(call_[op_.out]).set(0, batch_, token, head_, row);
  }
}

}  // namespace cukiln::delta
