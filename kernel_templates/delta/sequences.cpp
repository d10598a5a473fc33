#include "delta/sequences.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cukiln::delta {

void Sequences::set_usual_heads(i64 count) const {
  heads.usual(count);
  if (!has_scalar_gate) lower_bound.usual(-5);
}

void Sequences::infer(Call& call) const {
  op.require(call.has(beta), "beta is missing");
  call.set(beta_dtype, call[beta].dtype);
  call.set(num_sequences, call[batch]);
  if (call.has(cu_seqlens)) {
    op.require(call[batch] == 1, "q has a batch of ", call[batch], "; with cu_seqlens expected 1");
    op.require(call.ranked(cu_seqlens, 1).shape[0] > 0,
               "cu_seqlens is empty; expected at least its first entry");
    call.set(num_sequences, call[cu_seqlens].shape[0] - 1);
  }
  if (call.has(initial_state)) call.set(state_dtype, call[initial_state].dtype);
  if (call.has(state_pool)) call.set(state_dtype, call[state_pool].dtype);
  if (call.has(state_indices)) call.set(index_dtype, call[state_indices].dtype);
  op.require(call[lower_bound] <= 0 && call[lower_bound] >= -1e30, "lower_bound is ", call[lower_bound],
             "; expected a number from -1e30 to 0");
}

void Sequences::check(const Plan& plan) const {
  op.require(plan[value_heads] % plan[heads] == 0, "value_heads is ", plan[value_heads],
             "; expected a multiple of heads, ", plan[heads]);
  op.require(plan[activates_gate] || !(plan[has_a_log] || plan[has_dt_bias] || plan[has_lower_bound]),
             "A_log, dt_bias and lower_bound need use_gate_in_kernel");
  op.require(plan[activates_beta] || !plan[doubles_beta],
             "allow_neg_eigval needs use_beta_sigmoid_in_kernel");
  op.require(plan[has_pool] == plan[has_indices], "state_pool and state_indices need each other");
  op.require(!plan[has_pool] || !(plan[has_initial] || plan[writes_final]),
             "state_pool takes the place of initial_state and final_state");
}

void Sequences::derive(Values& values) const {
  values[is_packed] ? values.set(batch, 1) : values.set(num_sequences, values[batch]);
  if (!values[activates_gate]) {
    values.clear(lower_bound.index());
    for (const auto& unused : {has_lower_bound, has_a_log, has_dt_bias}) values.set(unused, false);
  }
  values.set(has_indices, values[has_pool]);
  if (values[has_pool]) {
    values.set(has_initial, false);
    values.set(writes_final, false);
    values.set(num_slots, values.get_or(num_slots, values[num_sequences] + 2));
  }
}

void Sequences::fill_slots(const TensorView& table, i64 slots, host::Random& random) {
  std::vector<i64> unused(slots);
  std::iota(unused.begin(), unused.end(), 0);
  // A pool with no slot to spare is for timing, where padding would flatter the kernel.
  const bool pads = slots > table.numel();
  i64 drawn = 0;
  host::Random::fill(table, [&] {
    if (unused.empty() || (pads && ++drawn % 5 == 0)) return -1.0;
    std::swap(unused[random.integer(0, std::ssize(unused))], unused.back());
    const auto slot = static_cast<double>(unused.back());
    unused.pop_back();
    return slot;
  });
}

void Sequences::generate(const Call& call, host::Random& random) const {
  if (!call[activates_gate]) host::Random::fill(call[g], [&] { return -std::exp(random.normal(-5, 3)); });
  if (!call[activates_beta]) random.fill_uniform(call[beta], 0, 1);
  if (!call[normalises]) random.fill_normal(call[k], 0, 1 / std::sqrt(static_cast<double>(call[head_size])));
  if (call[has_pool]) fill_slots(call[state_indices], call[num_slots], random);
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

Cost Sequences::cost(const Call& call) const {
  const auto matrix = static_cast<double>(call[value_heads] * call[head_size] * call[head_size]);
  Cost total = op.Operation::cost(call);
  if (call[has_pool]) {
    const i64 moved = call[num_sequences] + call[state_indices].numel();
    total.bytes += matrix * static_cast<double>((moved - 2 * call[num_slots]) * size_of(call[state_dtype]));
  }
  total.flops = 6 * matrix * static_cast<double>(call[batch] * call[num_tokens]);
  return total;
}

Gate Sequences::gate_of(const Values& values) const {
  if (!values[activates_gate]) return Gate::activated;
  return values[has_lower_bound] ? Gate::lower_bound : Gate::softplus;
}

const char* Sequences::gate_argument(const Plan& plan) const {
  constexpr const char* kNames[] = {"Gate::lower_bound", "Gate::softplus", "Gate::activated"};
  return kNames[static_cast<int>(gate_of(plan))];
}

Integers Sequences::integers_of(const TensorView& table) {
  return {table.data, table.strides[0], static_cast<int>(table.shape[1]), table.dtype == DType::i64};
}

Slots Sequences::slots_of(const Call& call, const Tensor& states, const Tensor& indices) const {
  const TensorView& view = call[states];
  return {view.data, view.strides[0], view.shape[0], integers_of(call[indices]),
          call.has(indices) ? call.values.get_or(padding_slot, -1) : -1};
}

Problem Sequences::problem_of(const Call& call, const Launches& launches) const {
  const auto rows_of = [&](const Tensor& field) {
    const TensorView& view = call[field];
    return Rows{view.data, view.strides[0], view.strides[1], view.strides[2]};
  };
  const float sigmoid_factor = call[doubles_beta] ? 2 : 1;
  return {
      .q = rows_of(q),
      .k = rows_of(k),
      .v = rows_of(v),
      .g = rows_of(g),
      .beta = rows_of(beta),
      .out = rows_of(out),
      .a_log = static_cast<const float*>(call.data(a_log)),
      .dt_bias = static_cast<const float*>(call.data(dt_bias)),
      .offsets = integers_of(call[cu_seqlens]),
      .initial = slots_of(call, call[has_pool] ? state_pool : initial_state, state_indices),
      .final = slots_of(call, call[has_pool] ? state_pool : final_state, state_indices),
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
