#include "delta/head_tokens.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cukiln::delta {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

HeadTokens::HeadTokens(const Tokens& description, const Call& call, i64 sequence, i64 head)
    : in_(description),
      call_(call),
      sequence_(sequence),
      head_(head),
      size_(call[in_.head_size]),
      batch_(call[in_.is_packed] ? 0 : sequence),
      end_(call[in_.num_tokens]) {
  if (!call[in_.is_packed]) return;
  begin_ = std::clamp<i64>(integer_at(call[in_.cu_seqlens], sequence), 0, end_);
  end_ = std::clamp(integer_at(call[in_.cu_seqlens], sequence + 1), begin_, end_);
}

i64 HeadTokens::integer_at(const TensorView& table, i64 row, i64 column) {
  const host::Elements entries(table);
  return table.dtype == DType::i64 ? entries.raw<i64>(row, column) : entries.raw<std::int32_t>(row, column);
}

double HeadTokens::scale() const {
  return call_.values.get_or(in_.scale, 1 / std::sqrt(static_cast<double>(size_)));
}

double HeadTokens::norm(const TensorView& tensor, i64 token) const {
  if (!call_[in_.normalises]) return 1;
  const host::Elements elements(tensor);
  double squares = 1e-6;
  for (i64 i = 0; i < size_; ++i) squares += std::pow(double{elements.get(batch_, token, key_head(), i)}, 2);
  return std::sqrt(squares);
}

std::vector<double> HeadTokens::unit_vector(const TensorView& tensor, i64 token) const {
  const host::Elements elements(tensor);
  const double divisor = norm(tensor, token);
  std::vector<double> vector(size_);
  for (i64 i = 0; i < size_; ++i) vector[i] = elements.get(batch_, token, key_head(), i) / divisor;
  return vector;
}

HeadTokens::GateAt HeadTokens::gate_at(i64 token, i64 channel) const {
  if (in_.has_scalar_gate) channel = 0;
  double x = call_.elements(in_.g).get(batch_, token, head_, channel);
  if (!call_[in_.activates_gate]) return {x, 1, 0};
  if (call_[in_.has_dt_bias]) x += call_.elements(in_.dt_bias).get(head_, channel);
  const double slope = call_[in_.has_a_log] ? std::exp(double{call_.elements(in_.a_log).get(head_)}) : 1;
  if (call_[in_.has_lower_bound]) {
    const double logarithm = call_[in_.lower_bound] * sigmoid(slope * x),
                 by_gate = logarithm * slope * sigmoid(-slope * x);
    return {logarithm, by_gate, x * by_gate};
  }
  const double logarithm = -slope * (x > 20 ? x : std::log1p(std::exp(x)));
  return {logarithm, -slope * sigmoid(x), logarithm};
}

std::vector<double> HeadTokens::decays(i64 token) const {
  std::vector<double> factors(size_);
  for (i64 i = 0; i < size_; ++i) factors[i] = std::exp(gate_at(token, i).log_decay);
  return factors;
}

double HeadTokens::strength(i64 token, i64 row) const {
  const TensorView& betas = call_[in_.beta];
  const double given = host::Elements(betas).get(batch_, token, head_, betas.rank == 4 ? row : 0);
  if (!call_[in_.activates_beta]) return given;
  return (call_[in_.doubles_beta] ? 2 : 1) * sigmoid(given);
}

std::vector<double> HeadTokens::advance(std::vector<double>& state, i64 position, bool has_values) const {
  const i64 token = begin_ + position;
  const std::vector<double> key = unit_vector(call_[in_.k], token), factors = decays(token);
  const host::Elements values(call_[in_.v]);
  std::vector<double> residuals(size_);
  for (i64 row = 0; row < size_; ++row) {
    double* const entries = &state[row * size_];
    for (i64 i = 0; i < size_; ++i) entries[i] *= factors[i];
    residuals[row] = (has_values ? values.get(batch_, token, head_, row) : 0) -
                     std::transform_reduce(key.begin(), key.end(), entries, 0.0);
    const double update = strength(token, row) * residuals[row];
    for (i64 i = 0; i < size_; ++i) entries[i] += update * key[i];
  }
  return residuals;
}

}  // namespace cukiln::delta
