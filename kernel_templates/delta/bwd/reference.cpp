#include <algorithm>
#include <numeric>

#include "delta/bwd/fields.hpp"
#include "delta/head_tokens.hpp"

namespace cukiln::delta {
namespace {

using Numbers = std::vector<double>;

/// Walks one head of one sequence backwards, with every state that the forward pass went through.
class BackwardWalk : public HeadTokens {
 public:
  /// By position, and then channel. The heads of a group add to the same ones.
  struct KeySums {
    Numbers queries, keys;
  };

  BackwardWalk(const BackwardFields& fields, const Call& call, i64 sequence, i64 head)
      : HeadTokens(fields, call, sequence, head), fields_(fields) {}

  /// `parameters` has the gradient of A_log, then those of each channel's bias.
  void run(KeySums& sums, Numbers& parameters) {
    std::vector<Numbers> states{read(fields_.initial_state)}, residuals;
    for (i64 position = 0; position < length(); ++position) {
      states.push_back(states.back());
      residuals.push_back(advance(states.back(), position));
    }
    Numbers gradient = read(fields_.grad_final);
    for (i64 position = length() - 1; position >= 0; --position)
      step_back(gradient, position, states[position], residuals[position], sums, parameters);
    if (!call_.has(fields_.grad_initial)) return;
    for_each_entry([&](i64 entry, i64 i, i64 j) {
      call_.elements(fields_.grad_initial).set(gradient[entry], sequence(), head_, i, j);
    });
  }

  /// Through the norms.
  void write(const KeySums& sums) const {
    for (i64 position = 0; position < length(); ++position) {
      write_through_norm(fields_.q, fields_.grad_q, position, &sums.queries[position * size_], scale());
      write_through_norm(fields_.k, fields_.grad_k, position, &sums.keys[position * size_], 1);
    }
  }

 private:
  template <class Visit>
  void for_each_entry(Visit visit) const {
    for (i64 i = 0; i < size_; ++i) {
      for (i64 j = 0; j < size_; ++j) visit(call_[fields_.value_first] ? i * size_ + j : j * size_ + i, i, j);
    }
  }

  Numbers read(const Tensor& states) const {
    Numbers state(size_ * size_);
    if (call_.has(states))
      for_each_entry([&](i64 entry, i64 i, i64 j) {
        state[entry] = call_.elements(states).get(sequence(), head_, i, j);
      });
    return state;
  }

  void step_back(Numbers& gradient, i64 position, const Numbers& before, const Numbers& residuals,
                 KeySums& sums, Numbers& parameters) const {
    const i64 token = begin_ + position;
    const Numbers query = unit_vector(call_[fields_.q], token), key = unit_vector(call_[fields_.k], token),
                  factors = decays(token);
    const double beta = strength(token, 0), query_scale = scale();
    double* const query_sums = &sums.queries[position * size_];
    double* const key_sums = &sums.keys[position * size_];
    Numbers by_log_decay(size_);
    double by_beta = 0;
    for (i64 row = 0; row < size_; ++row) {
      double* const entries = &gradient[row * size_];
      const double incoming = call_.elements(fields_.grad_out).get(batch_, token, head_, row),
                   update = beta * residuals[row];
      for (i64 i = 0; i < size_; ++i) entries[i] += incoming * query_scale * query[i];
      const double by_update = std::inner_product(key.begin(), key.end(), entries, 0.0),
                   by_value = beta * by_update;
      call_.elements(fields_.grad_v).set(by_value, batch_, token, head_, row);
      by_beta += residuals[row] * by_update;
      for (i64 i = 0; i < size_; ++i) {
        const double decayed = before[row * size_ + i] * factors[i];
        query_sums[i] += (decayed + update * key[i]) * incoming;
        key_sums[i] += entries[i] * update - decayed * by_value;
        entries[i] -= by_value * key[i];
        by_log_decay[i] += entries[i] * decayed;
        entries[i] *= factors[i];
      }
    }
    const double beta_slope =
        call_[fields_.activates_beta] ? beta * (1 - beta / (call_[fields_.doubles_beta] ? 2 : 1)) : 1;
    call_.elements(fields_.grad_beta).set(by_beta * beta_slope, batch_, token, head_);
    if (fields_.has_scalar_gate)
      by_log_decay = {std::accumulate(by_log_decay.begin(), by_log_decay.end(), 0.0)};
    for (i64 i = 0; i < std::ssize(by_log_decay); ++i) {
      const GateAt gate = gate_at(token, i);
      call_.elements(fields_.grad_g).set(by_log_decay[i] * gate.by_gate, batch_, token, head_, i);
      parameters[0] += by_log_decay[i] * gate.by_a_log;
      parameters[1 + i] += by_log_decay[i] * gate.by_gate;
    }
  }

  void write_through_norm(const Tensor& input, const Tensor& result, i64 position, const double* sums,
                          double factor) const {
    const i64 token = begin_ + position;
    const Numbers unit = unit_vector(call_[input], token);
    const double along =
        call_[fields_.normalises] ? std::inner_product(unit.begin(), unit.end(), sums, 0.0) : 0;
    factor /= norm(call_[input], token);
    for (i64 i = 0; i < size_; ++i)
      call_.elements(result).set(factor * (sums[i] - along * unit[i]), batch_, token, key_head(), i);
  }

  const BackwardFields& fields_;
};

}  // namespace

void differentiate_on_host(const BackwardFields& fields, const Call& call) {
  for (const Tensor& result : {fields.grad_q, fields.grad_k, fields.grad_v, fields.grad_g, fields.grad_beta})
    host::Random::fill(call[result], [] { return 0.0; });
  const i64 size = call[fields.head_size], heads = call[fields.value_heads],
            group = heads / call[fields.heads];
  std::vector<Numbers> parameters(heads, Numbers(1 + size));
  for (i64 sequence = 0; sequence < call[fields.num_sequences]; ++sequence) {
    BackwardWalk::KeySums sums;
    for (i64 head = 0; head < heads; ++head) {
      BackwardWalk walk(fields, call, sequence, head);
      if (head % group == 0) sums = {Numbers(walk.length() * size), Numbers(walk.length() * size)};
      walk.run(sums, parameters[head]);
      if ((head + 1) % group == 0) walk.write(sums);
    }
  }
  for (i64 head = 0; head < heads; ++head) {
    if (call.has(fields.grad_a_log)) call.elements(fields.grad_a_log).set(parameters[head][0], head);
    for (i64 i = 0; call.has(fields.grad_dt_bias) && i < (fields.has_scalar_gate ? 1 : size); ++i)
      call.elements(fields.grad_dt_bias).set(parameters[head][1 + i], head, i);
  }
}

}  // namespace cukiln::delta
