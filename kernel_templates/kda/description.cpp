#include "kda/description.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cukiln::kda {

using namespace detail;

Description::Description(const char* name, const char* summary) : Operation(name, summary) {
  couple_rows();
  has_a_log.usual(true);
  has_dt_bias.usual(true);
}

void Description::infer(Call& call) const {
  const TensorView& queries = call.ranked(q, 4);
  call.set(batch, queries.shape[0]);
  call.set(num_tokens, queries.shape[1]);
  call.set(heads, queries.shape[2]);
  call.set(head_size, queries.shape[3]);
  call.set(value_heads, call.ranked(v, 4).shape[2]);
  call.set(dtype, queries.dtype);
  call.set(g_dtype, call.ranked(g, 4).dtype);
  require(call.has(beta), "beta is missing");
  call.set(beta_dtype, call[beta].dtype);
  call.set(num_sequences, call[batch]);
  if (call.has(cu_seqlens)) {
    require(call[batch] == 1, "q has a batch of ", call[batch], "; with cu_seqlens expected 1");
    require(call.ranked(cu_seqlens, 1).shape[0] > 0,
            "cu_seqlens is empty; expected at least its first entry");
    call.set(num_sequences, call[cu_seqlens].shape[0] - 1);
    call.set(offset_dtype, call[cu_seqlens].dtype);
  }
  if (call.has(initial_state)) call.set(state_dtype, call[initial_state].dtype);
  if (call.has(state_pool)) {
    call.set(num_slots, call.ranked(state_pool, 4).shape[0]);
    call.set(state_dtype, call[state_pool].dtype);
  }
  if (call.has(state_indices)) call.set(index_dtype, call[state_indices].dtype);
  require(call[lower_bound] <= 0 && call[lower_bound] >= -1e30, "lower_bound is ", call[lower_bound],
          "; expected a number from -1e30 to 0");
}

void Description::set_states(Layouts& layouts, const TensorField& field, Extent slots) const {
  layouts
      .set(field, layouts[state_dtype], {slots, layouts[value_heads], layouts[head_size], layouts[head_size]})
      .any_stride(0)
      .aligned(16);
}

void Description::layout(Layouts& layouts) const {
  const Extent rows = layouts.extent(batch);
  const Extent tokens = layouts.extent(num_tokens);
  const Extent sequences = layouts.extent(num_sequences);
  const auto set_tokens = [&](const TensorField& field, const Field<DType>& type, const Size& head_count) {
    layouts.set(field, layouts[type], {rows, tokens, layouts[head_count], layouts[head_size]})
        .any_row_stride()
        .aligned(16);
  };
  set_tokens(q, dtype, heads);
  set_tokens(k, dtype, heads);
  set_tokens(v, dtype, value_heads);
  set_tokens(g, g_dtype, value_heads);
  set_tokens(out, dtype, value_heads);
  layouts.set(beta, layouts[beta_dtype], {rows, tokens, layouts[value_heads]}).any_strides();
  if (layouts[has_a_log]) layouts.set(a_log, DType::f32, {layouts[value_heads]});
  if (layouts[has_dt_bias]) layouts.set(dt_bias, DType::f32, {layouts[value_heads], layouts[head_size]});
  if (layouts[is_packed]) layouts.set(cu_seqlens, layouts[offset_dtype], {sequences + 1}).any_strides();
  if (layouts[has_initial]) set_states(layouts, initial_state, sequences);
  if (layouts[writes_final]) set_states(layouts, final_state, sequences);
  if (layouts[has_pool]) set_states(layouts, state_pool, layouts.extent(num_slots));
  if (layouts[has_indices]) layouts.set(state_indices, layouts[index_dtype], {sequences}).any_strides();
}

void Description::check(const Plan& plan) const {
  require(plan[value_heads] % plan[heads] == 0, "value_heads is ", plan[value_heads],
          "; expected a multiple of heads, ", plan[heads]);
  require(plan[activates_gate] || !(plan[has_a_log] || plan[has_dt_bias] || plan[has_lower_bound]),
          "A_log, dt_bias and lower_bound need use_gate_in_kernel");
  require(plan[activates_beta] || !plan[doubles_beta], "allow_neg_eigval needs use_beta_sigmoid_in_kernel");
  require(plan[has_pool] == plan[has_indices], "state_pool and state_indices need each other");
  require(!plan[has_pool] || !(plan[has_initial] || plan[writes_final]),
          "state_pool takes the place of initial_state and final_state");
}

void Description::derive(Values& values) const {
  if (!values.has(value_heads)) values.set(value_heads, values[heads]);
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

void Description::fill_slots(const TensorView& table, std::int64_t slots, host::Random& random) {
  std::vector<std::int64_t> unused(slots);
  std::iota(unused.begin(), unused.end(), 0);
  // A pool with no slot to spare is for timing, where padding would flatter the kernel.
  const bool pads = slots > table.numel();
  std::int64_t drawn = 0;
  host::Random::fill(table, [&] {
    if (unused.empty() || (pads && ++drawn % 5 == 0)) return -1.0;
    std::swap(unused[random.integer(0, std::ssize(unused))], unused.back());
    const auto slot = static_cast<double>(unused.back());
    unused.pop_back();
    return slot;
  });
}

// Some channels forget within a token and others remember for thousands, so that every term counts.
void Description::generate(const Call& call, host::Random& random) const {
  Operation::generate(call, random);
  if (call[has_a_log]) random.fill_uniform(call[a_log], 0, 1);
  if (call[has_dt_bias]) random.fill_uniform(call[dt_bias], -6, 1);
  if (!call[activates_gate]) host::Random::fill(call[g], [&] { return -std::exp(random.normal(-5, 3)); });
  if (!call[activates_beta]) random.fill_uniform(call[beta], 0, 1);
  if (!call[normalises]) random.fill_normal(call[k], 0, 1 / std::sqrt(static_cast<double>(call[head_size])));
  if (call[has_pool]) fill_slots(call[state_indices], call[num_slots], random);
  if (call[is_packed]) {
    std::vector<std::int64_t> offsets(call[num_sequences] + 1);
    for (std::int64_t& offset : offsets) offset = random.integer(0, call[num_tokens] + 1);
    offsets.back() = call[num_tokens];
    offsets.front() = 0;
    std::sort(offsets.begin(), offsets.end());
    auto next = offsets.begin();
    host::Random::fill(call[cu_seqlens], [&] { return static_cast<double>(*next++); });
  }
}

Cost Description::cost(const Call& call) const {
  const auto matrix = static_cast<double>(call[value_heads] * call[head_size] * call[head_size]);
  Cost total = Operation::cost(call);
  if (call[has_pool]) {
    const std::int64_t moved = call[num_sequences] + call[state_indices].numel();
    total.bytes += matrix * static_cast<double>((moved - 2 * call[num_slots]) * size_of(call[state_dtype]));
  }
  total.flops = 6 * matrix * static_cast<double>(call[batch] * call[num_tokens]);
  return total;
}

Gate Description::gate_of(const Values& values) const {
  if (!values[activates_gate]) return Gate::activated;
  return values[has_lower_bound] ? Gate::lower_bound : Gate::softplus;
}

const char* Description::gate_argument(const Plan& plan) const {
  constexpr const char* kNames[] = {"Gate::lower_bound", "Gate::softplus", "Gate::activated"};
  return kNames[static_cast<int>(gate_of(plan.values()))];
}

Integers Description::integers_of(const TensorView& table) {
  return {table.data, table.strides[0], static_cast<int>(table.shape[1]), table.dtype == DType::i64};
}

Slots Description::slots_of(const Call& call, const TensorField& states, const TensorField& indices) const {
  const TensorView& view = call[states];
  return {view.data, view.strides[0], view.shape[0], integers_of(call[indices]),
          call.has(indices) ? call.values.get_or(padding_slot, -1) : -1};
}

Problem Description::problem_of(const Call& call, const Launches& launches) const {
  const auto rows_of = [&](const TensorField& field) {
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
      .a_log = static_cast<const float*>(call[a_log].data),
      .dt_bias = static_cast<const float*>(call[dt_bias].data),
      .offsets = integers_of(call[cu_seqlens]),
      .initial = slots_of(call, call[has_pool] ? state_pool : initial_state, state_indices),
      .final = slots_of(call, call[has_pool] ? state_pool : final_state, state_indices),
      .tokens = static_cast<int>(call[num_tokens]),
      .sequences = static_cast<int>(call[num_sequences]),
      .value_heads = static_cast<int>(call[value_heads]),
      .value_heads_per_key_head = static_cast<int>(call[value_heads] / call[heads]),
      .scale =
          static_cast<float>(call.values.get_or(scale, 1 / std::sqrt(static_cast<double>(call[head_size])))),
      .lower_bound = static_cast<float>(call[lower_bound]),
      .normalises = call[normalises],
      .beta_sigmoid_factor = call[activates_beta] ? sigmoid_factor : 0,
      .faults = launches.faults<FaultSink>(),
  };
}

void Description::set_arguments(Call& call, const Inputs& inputs, const Options& options,
                                const States& states) const {
  call.set(q, inputs.q);
  call.set(k, inputs.k);
  call.set(v, inputs.v);
  call.set(g, inputs.g);
  call.set(beta, inputs.beta);
  call.set(a_log, inputs.A_log);
  call.set(dt_bias, inputs.dt_bias);
  call.set(cu_seqlens, inputs.cu_seqlens);
  call.set(initial_state, states.initial_state);
  call.set(final_state, states.final_state);
  call.set(state_pool, states.state_pool);
  call.set(state_indices, states.state_indices);
  call.values.set_if(padding_slot, states.padding_slot);
  call.values.set_if(scale, options.scale);
  call.values.set_if(lower_bound, options.lower_bound);
  call.set(normalises, options.use_qk_l2norm_in_kernel);
  call.set(activates_gate, options.use_gate_in_kernel);
  call.set(activates_beta, options.use_beta_sigmoid_in_kernel);
  call.set(doubles_beta, options.allow_neg_eigval);
  call.set(value_first, options.state_v_first);
  call.set(writes_final, static_cast<bool>(states.final_state));
  if (states.final_state) call.set(state_dtype, states.final_state.dtype);
}

}  // namespace cukiln::kda
