#include "delta/tokens.hpp"

#include <algorithm>
#include <cmath>

namespace cukiln::delta {

void Tokens::set_usual_heads(i64 count) const {
  heads.usual(count);
  if (!has_scalar_gate) lower_bound.usual(-5);
}

void Tokens::infer(Call& call) const {
  op.require(call.has(beta), "beta is missing");
  call.set(beta_dtype, call[beta].dtype);
  call.set(num_sequences, call[batch]);
  if (call.has(cu_seqlens)) {
    op.require(call[batch] == 1, "q has a batch of ", call[batch], "; with cu_seqlens expected 1");
    op.require(call.ranked(cu_seqlens, 1).shape[0] > 0,
               "cu_seqlens is empty; expected at least its first entry");
    call.set(num_sequences, call[cu_seqlens].shape[0] - 1);
  }
  op.require(call[lower_bound] <= 0 && call[lower_bound] >= -1e30, "lower_bound is ", call[lower_bound],
             "; expected a number from -1e30 to 0");
}

void Tokens::check(const Plan& plan) const {
  op.require(plan[value_heads] % plan[heads] == 0, "value_heads is ", plan[value_heads],
             "; expected a multiple of heads, ", plan[heads]);
  op.require(plan[activates_gate] || !(plan[has_a_log] || plan[has_dt_bias] || plan[has_lower_bound]),
             "A_log, dt_bias and lower_bound need use_gate_in_kernel");
  op.require(plan[activates_beta] || !plan[doubles_beta],
             "allow_neg_eigval needs use_beta_sigmoid_in_kernel");
}

void Tokens::derive(Values& values) const {
  values[is_packed] ? values.set(batch, 1) : values.set(num_sequences, values[batch]);
  if (!values[activates_gate]) {
    values.clear(lower_bound.index());
    for (const auto& unused : {has_lower_bound, has_a_log, has_dt_bias}) values.set(unused, false);
  }
}

void Tokens::generate(const Call& call, host::Random& random) const {
  if (!call[activates_gate]) host::Random::fill(call[g], [&] { return -std::exp(random.normal(-5, 3)); });
  if (!call[activates_beta]) random.fill_uniform(call[beta], 0, 1);
  if (!call[normalises]) random.fill_normal(call[k], 0, 1 / std::sqrt(static_cast<double>(call[head_size])));
  if (call[is_packed]) {
    std::vector<i64> offsets(call[num_sequences] + 1);
    for (i64& offset : offsets) offset = random.integer(0, call[num_tokens] + 1);
    offsets.back() = call[num_tokens];
    offsets.front() = 0;
    std::sort(offsets.begin(), offsets.end());
    auto next = offsets.begin();
    host::Random::fill(call[cu_seqlens], [&] { return static_cast<double>(*next++); });
  }
}

Gate Tokens::gate_of(const Values& values) const {
  if (!values[activates_gate]) return Gate::activated;
  return values[has_lower_bound] ? Gate::lower_bound : Gate::softplus;
}

const char* Tokens::gate_argument(const Plan& plan) const {
  constexpr const char* kNames[] = {"Gate::lower_bound", "Gate::softplus", "Gate::activated"};
  return kNames[static_cast<int>(gate_of(plan))];
}

Integers Tokens::integers_of(const TensorView& table) {
  return {table.data, table.strides[0], static_cast<int>(table.shape[1]), table.dtype == DType::i64};
}

Problem Tokens::problem_of(const Call& call, const Launches& launches) const {
  const float sigmoid_factor = call[doubles_beta] ? 2 : 1;
  return {
      .q = rows_of(call[q]),
      .k = rows_of(call[k]),
      .v = rows_of(call[v]),
      .g = rows_of(call[g]),
      .beta = rows_of(call[beta]),
      .a_log = static_cast<const float*>(call.data(a_log)),
      .dt_bias = static_cast<const float*>(call.data(dt_bias)),
      .offsets = integers_of(call[cu_seqlens]),
      .tokens = call.narrow(num_tokens),
      .sequences = call.narrow(num_sequences),
      .value_heads = call.narrow(value_heads),
      .value_heads_per_key_head = static_cast<int>(call[value_heads] / call[heads]),
      .scale =
          static_cast<float>(call.values.get_or(scale, 1 / std::sqrt(static_cast<double>(call[head_size])))),
      .lower_bound = call.narrow(lower_bound),
      .normalises = call[normalises],
      .beta_sigmoid_factor = call[activates_beta] ? sigmoid_factor : 0,
      .faults = launches.faults(),
  };
}

}  // namespace cukiln::delta
