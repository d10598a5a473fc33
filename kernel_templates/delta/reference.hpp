#pragma once

#include <vector>

#include "delta/head_tokens.hpp"
#include "delta/sequences.hpp"

namespace cukiln::delta {

/// One head of one sequence on the host, a token at a time in f64.
class Recurrence : public HeadTokens {
 public:
  /// Starts from a state of zeros.
  Recurrence(const Sequences& description, const Call& call, i64 sequence, i64 head);

  /// The entry of this sequence in a table of one or two axes; without a table, the sequence's own number.
  i64 entry(const TensorView& table, i64 column = 0) const;

  /// False, leaving the state alone, if there is no such slot.
  bool read(const TensorView& states, i64 slot);
  /// Does nothing if there is no such slot.
  void write(const TensorView& states, i64 slot) const;
  /// To this place in the sequence's row of the batch, if there is one.
  void write_intermediate(TensorView states, i64 index) const;

  /// Takes in the token at this position of the sequence, and writes its output.
  void step(i64 position);
  void write_zero_outputs() const;

 private:
  void write_at(const TensorView& states, i64 slot) const;
  bool is_padding(const TensorView& states, i64 slot) const;

  const Sequences& op_;
  std::vector<double> state_;
};

/// Calls `visit(recurrence)` for each sequence and value head.
template <class Visit>
void for_each_recurrence(const Sequences& description, const Call& call, Visit visit) {
  for (i64 sequence = 0; sequence < call[description.num_sequences]; ++sequence) {
    for (i64 head = 0; head < call[description.value_heads]; ++head) {
      Recurrence recurrence(description, call, sequence, head);
      visit(recurrence);
    }
  }
}

}  // namespace cukiln::delta
