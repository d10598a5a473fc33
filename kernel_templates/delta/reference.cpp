#include "delta/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cukiln::delta {
namespace {

using host::Elements;

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

i64 integer_at(const TensorView& table, i64 row, i64 column = 0) {
  const Elements entries(table);
  return table.dtype == DType::i64 ? entries.raw<i64>(row, column) : entries.raw<std::int32_t>(row, column);
}

bool has_slot(const TensorView& states, i64 slot) { return states && slot >= 0 && slot < states.shape[0]; }

}  // namespace

Recurrence::Recurrence(const Sequences& description, const Call& call, i64 sequence, i64 head)
    : op_(description),
      call_(call),
      sequence_(sequence),
      head_(head),
      size_(call[op_.head_size]),
      batch_(call[op_.is_packed] ? 0 : sequence),
      end_(call[op_.num_tokens]),
      state_(size_ * size_) {
  if (!call[op_.is_packed]) return;
  begin_ = std::clamp<i64>(integer_at(call[op_.cu_seqlens], sequence), 0, end_);
  end_ = std::clamp(integer_at(call[op_.cu_seqlens], sequence + 1), begin_, end_);
}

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

std::vector<double> Recurrence::unit_vector(const TensorView& tensor, i64 token) const {
  const i64 key_head = head_ / (call_[op_.value_heads] / call_[op_.heads]);
  std::vector<double> vector(size_);
  for (i64 i = 0; i < size_; ++i) vector[i] = Elements(tensor).get(batch_, token, key_head, i);
  if (!call_[op_.normalises]) return vector;
  const double norm = std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 1e-6));
  for (double& element : vector) element /= norm;
  return vector;
}

double Recurrence::decay(i64 token, i64 channel) const {
  if (op_.has_scalar_gate) channel = 0;
  double x = Elements(call_[op_.g]).get(batch_, token, head_, channel);
  if (!call_[op_.activates_gate]) return std::exp(x);
  if (call_[op_.has_dt_bias]) x += Elements(call_[op_.dt_bias]).get(head_, channel);
  const double slope = call_[op_.has_a_log] ? std::exp(double{Elements(call_[op_.a_log]).get(head_)}) : 1;
  if (call_[op_.has_lower_bound]) return std::exp(call_[op_.lower_bound] * sigmoid(slope * x));
  return std::exp(-slope * (x > 20 ? x : std::log1p(std::exp(x))));
}

double Recurrence::strength(i64 token, i64 row) const {
  const TensorView& betas = call_[op_.beta];
  const double given = Elements(betas).get(batch_, token, head_, betas.rank == 4 ? row : 0);
  if (!call_[op_.activates_beta]) return given;
  return (call_[op_.doubles_beta] ? 2 : 1) * sigmoid(given);
}

void Recurrence::step(i64 position) {
  const i64 token = begin_ + position;
  const std::vector<double> query = unit_vector(call_[op_.q], token);
  const std::vector<double> key = unit_vector(call_[op_.k], token);
  std::vector<double> decays(size_);
  for (i64 i = 0; i < size_; ++i) decays[i] = decay(token, i);
  const double scale = call_.values.get_or(op_.scale, 1 / std::sqrt(static_cast<double>(size_)));

  for (i64 row = 0; row < size_; ++row) {
    double* const state = &state_[row * size_];
    for (i64 i = 0; i < size_; ++i) state[i] *= decays[i];
    const double remembered = std::transform_reduce(key.begin(), key.end(), state, 0.0);
    const double value = Elements(call_[op_.v]).get(batch_, token, head_, row);
    const double update = strength(token, row) * (value - remembered);
    for (i64 i = 0; i < size_; ++i) state[i] += update * key[i];
    const double output = scale * std::transform_reduce(query.begin(), query.end(), state, 0.0);
    Elements(call_[op_.out]).set(output, batch_, token, head_, row);
  }
}

void Recurrence::write_zero_outputs() const {
  for (i64 token = begin_; token < end_; ++token) {
    for (i64 row = 0; row < size_; ++row) Elements(call_[op_.out]).set(0, batch_, token, head_, row);
  }
}

}  // namespace cukiln::delta
