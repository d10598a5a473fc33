#include "conv/convolution.hpp"

#include <algorithm>

namespace cukiln::conv {

void Inputs::infer(Call& call, std::initializer_list<Tensor> states) const {
  call.set(num_sequences, count_sequences(call, batch, cu_seqlens));
  call.set(state_dtype, call[dtype]);
  if (!call.has(state_columns)) call.set(state_columns, call[width] - 1);
  for (const Tensor& given : states) {
    if (!call.has(given)) continue;
    call.set(state_columns, call.ranked(given, 3).shape[2]);
    call.set(state_dtype, call[given].dtype);
  }
}

void Inputs::check(const Plan& plan) const {
  check_filter_states(op, plan[width], plan.get_or(state_columns, plan[width]), plan[dtype],
                      plan[state_dtype]);
}

void Inputs::derive(Values& values) const {
  values[cu_seqlens.given()] ? values.set(batch, 1) : values.set(num_sequences, values[batch]);
}

void Inputs::generate(const Call& call, host::Random& random) const {
  if (call.has(cu_seqlens)) draw_offsets(call[cu_seqlens], call[num_tokens], random);
}

host::Tolerance Inputs::tolerance(const Values& values, const TensorInfo& tensor) const {
  // States only move.
  if (tensor.role == TensorRole::inout || std::string_view(tensor.name) == "final_state") return {};
  const bool is_long_sum = tensor.form(values).shape.size() < 3;
  return within_one_step(from_bits<DType>(tensor.form(values).dtype(values)), is_long_sum ? 3e-4 : 1e-5);
}

Convolution Inputs::convolution_of(const Call& call, const Launches& launches) const {
  return {.x = tokens_of(call[x]),
          .weights = {call.data(weight), call.data(bias)},
          .offsets = table_of(call[cu_seqlens]),
          .batch = call.narrow(batch),
          .tokens = call.narrow(num_tokens),
          .sequences = call.narrow(num_sequences),
          .channels = call.narrow(channels),
          .faults = launches.faults()};
}

i64 Inputs::run_channels(const Plan& plan) const {
  // Longer runs would cost the registers of too many warps.
  constexpr i64 kRunBytes = 8;
  return plan[channels] * size_of(plan[dtype]) % 16 == 0 ? kRunBytes / size_of(plan[dtype]) : 1;
}

std::string Inputs::run_type(const Plan& plan, i64 run) const {
  return device_type("cukiln::conv::Run", plan[dtype], plan[weight_dtype], plan[state_dtype], plan[width],
                     plan.has(bias), plan.has(activation), run);
}

bool Inputs::allows_runs(const Call& call, i64 run, std::initializer_list<Tensor> tensors) const {
  const auto has_runs = [&](const Tensor& tensor) {
    return call[tensor].strides[2] == 1 && alignment_of(call[tensor]) >= 16;
  };
  const auto addresses =
      reinterpret_cast<std::uintptr_t>(call[weight].data) | reinterpret_cast<std::uintptr_t>(call[bias].data);
  return run > 1 && addresses % 16 == 0 && std::ranges::all_of(tensors, has_runs);
}

SlotChoice Pool::choice_of(const Call& call, const Tensor& table) const {
  return {table_of(call[table]), call[num_slots], call.values.get_or(padding_slot, -1)};
}

i64 Pool::slot_of(const Call& call, const Tensor& table, i64 sequence) const {
  if (!call.has(table)) return sequence;
  return slot_in(call[table], sequence, call[num_slots], call.values.get_or(padding_slot, -1));
}

void Pool::generate(const Call& call, host::Random& random) const {
  if (!call.has(indices)) return;
  const i64 slots = call[num_slots], last = slots + random.integer(0, slots + 1);
  for (i64 sequence = 0; sequence < call[in.num_sequences]; ++sequence) {
    const bool is_padding = sequence >= slots || (slots > call[in.num_sequences] && sequence % 5 == 3);
    call.elements(indices).set(is_padding ? -1.0 : static_cast<double>((last - sequence) % slots), sequence);
  }
}

Cost Pool::cost(const Call& call) const {
  Cost total = in.op.Operation::cost(call);
  if (!call.has(states)) return total;
  const i64 slot_bytes = call[in.channels] * call[in.state_columns] * size_of(call[in.state_dtype]);
  total.bytes -= static_cast<double>(2 * (call[num_slots] - call[in.num_sequences]) * slot_bytes);
  return total;
}

}  // namespace cukiln::conv
