#pragma once

#include <vector>

#include "kda/description.hpp"

namespace cukiln::kda {

/// One head of one sequence on the host, a token at a time in f64.
class Recurrence {
 public:
  /// Starts from a state of zeros.
  Recurrence(const Description& description, const detail::Call& call, std::int64_t sequence,
             std::int64_t head);

  std::int64_t length() const { return end_ - begin_; }
  /// The entry of this sequence in a table of one or two axes; without a table, the sequence's own number.
  std::int64_t entry(const TensorView& table, std::int64_t column = 0) const;

  /// False, leaving the state alone, if there is no such slot.
  bool read(const TensorView& states, std::int64_t slot);
  /// Does nothing if there is no such slot.
  void write(const TensorView& states, std::int64_t slot) const;

  /// Takes in the token at this position of the sequence, and writes its output.
  void step(std::int64_t position);
  void write_zero_outputs() const;

 private:
  bool is_padding(const TensorView& states, std::int64_t slot) const;
  std::vector<double> unit_vector(const TensorView& tensor, std::int64_t token) const;
  double decay(std::int64_t token, std::int64_t channel) const;
  double strength(std::int64_t token, std::int64_t row) const;

  const Description& op_;
  const detail::Call& call_;
  std::int64_t sequence_;
  std::int64_t head_;
  std::int64_t size_;
  std::int64_t batch_;
  std::int64_t begin_ = 0;
  std::int64_t end_;
  /// Value rows of key channels.
  std::vector<double> state_;
};

/// Calls `visit(recurrence)` for each sequence and value head.
template <class Visit>
void for_each_recurrence(const Description& description, const detail::Call& call, Visit visit) {
  for (std::int64_t sequence = 0; sequence < call[description.num_sequences]; ++sequence) {
    for (std::int64_t head = 0; head < call[description.value_heads]; ++head) {
      Recurrence recurrence(description, call, sequence, head);
      visit(recurrence);
    }
  }
}

}  // namespace cukiln::kda
