#pragma once

#include <vector>

#include "delta/tokens.hpp"

namespace cukiln::delta {

/// One head of one sequence on the host: its activated tokens in f64. A state is value rows of key channels.
class HeadTokens {
 public:
  HeadTokens(const Tokens& description, const Call& call, i64 sequence, i64 head);

  i64 sequence() const { return sequence_; }
  i64 length() const { return end_ - begin_; }

  /// Takes in the token at this position, or one with a v of zero. Returns v less what the state recalled.
  std::vector<double> advance(std::vector<double>& state, i64 position, bool has_values = true) const;

 protected:
  struct GateAt {
    /// The logarithm of the decay, and its derivatives.
    double log_decay, by_gate, by_a_log;
  };

  static i64 integer_at(const TensorView& table, i64 row, i64 column = 0);
  i64 key_head() const { return head_ / (call_[in_.value_heads] / call_[in_.heads]); }
  double scale() const;
  /// 1 unless the call normalises.
  double norm(const TensorView& tensor, i64 token) const;
  std::vector<double> unit_vector(const TensorView& tensor, i64 token) const;
  GateAt gate_at(i64 token, i64 channel) const;
  std::vector<double> decays(i64 token) const;
  double strength(i64 token, i64 row) const;

  // more.
  const Tokens& in_;
  const Call& call_;
  i64 sequence_;
  i64 head_;
  i64 size_;
  i64 batch_;
  i64 begin_ = 0;
  i64 end_;
};

}  // namespace cukiln::delta
