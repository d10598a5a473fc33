#include "delta/sequences.hpp"

#include <numeric>

namespace cukiln::delta {

void Sequences::infer(Call& call) const {
  Tokens::infer(call);
  if (call.has(initial_state)) call.set(state_dtype, call[initial_state].dtype);
  if (call.has(state_pool)) call.set(state_dtype, call[state_pool].dtype);
  if (call.has(state_indices)) call.set(index_dtype, call[state_indices].dtype);
}

void Sequences::check(const Plan& plan) const {
  Tokens::check(plan);
  op.require(plan[has_pool] == plan[has_indices], "state_pool and state_indices need each other");
  op.require(!plan[has_pool] || !(plan[has_initial] || plan[writes_final]),
             "state_pool takes the place of initial_state and final_state");
}

void Sequences::derive(Values& values) const {
  Tokens::derive(values);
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
  Tokens::generate(call, random);
  if (call[has_pool]) fill_slots(call[state_indices], call[num_slots], random);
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

Slots Sequences::slots_of(const Call& call, const Tensor& states, const Tensor& indices) const {
  const TensorView& view = call[states];
  return {view.data, view.strides[0], view.shape[0], integers_of(call[indices]),
          call.has(indices) ? call.values.get_or(padding_slot, -1) : -1};
}

Problem Sequences::problem_of(const Call& call, const Launches& launches) const {
  Problem problem = Tokens::problem_of(call, launches);
  problem.out = rows_of(call[out]);
  problem.initial = slots_of(call, call[has_pool] ? state_pool : initial_state, state_indices);
  problem.final = slots_of(call, call[has_pool] ? state_pool : final_state, state_indices);
  return problem;
}

}  // namespace cukiln::delta
