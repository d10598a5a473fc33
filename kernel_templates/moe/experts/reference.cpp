// The expert layer on the host: its result in f64, and its cost.
#include <bit>
#include <set>
#include <span>

#include "moe/experts/experts.hpp"

namespace cukiln::moe {
namespace {

using Row = std::vector<double>;

/// The matrix, or one of a stack of them, times a vector.
Row times(const TensorView& matrices, i64 matrix, const Row& vector) {
  const host::Elements elements(matrices);
  Row result(matrices.shape[matrices.rank - 2]);
  for (std::size_t row = 0; row < result.size(); ++row) {
    const std::uint16_t* const bits = matrices.rank == 3 ? &elements.raw<std::uint16_t>(matrix, row, 0)
                                                         : &elements.raw<std::uint16_t>(row, 0);
    for (std::size_t at = 0; at < vector.size(); ++at)
      result[row] += std::bit_cast<float>(std::uint32_t{bits[at]} << 16) * vector[at];
  }
  return result;
}

double sigmoid(double value) { return 1 / (1 + std::exp(-value)); }

Row swiglu(std::span<const double> gate, std::span<const double> up) {
  Row result(gate.size());
  for (std::size_t at = 0; at < gate.size(); ++at) result[at] = gate[at] * sigmoid(gate[at]) * up[at];
  return result;
}

}  // namespace

i64 ExpertSteps::local_expert(const Call& call, i64 id) const {
  id = status.checked_index(call, id, id_count(call));
  if (id < 0 || !call.has(expert_map)) return id;
  return status.checked_index(call, call.elements(expert_map).raw<int>(id), call[num_experts]);
}

void ExpertSteps::reference(const Call& call, const TensorView& ids, const TensorView& weights) const {
  for (i64 token = 0; token < call[num_tokens]; ++token) {
    Row input(call[hidden]), sums(call[hidden]);
    for (std::size_t at = 0; at < input.size(); ++at) input[at] = call.elements(x).get(token, at);
    const auto add = [&](const Row& row, double weight) {
      for (std::size_t at = 0; at < sums.size(); ++at) sums[at] += weight * row[at];
    };
    for (i64 slot = 0; slot < ids.shape[1]; ++slot) {
      const i64 expert = local_expert(call, host::Elements(ids).raw<i64>(token, slot));
      if (expert < 0) continue;
      const Row both = times(call[gate_up_proj], expert, input);
      const std::span halves(both);
      add(times(call[down_proj], expert, swiglu(halves.first(both.size() / 2), halves.last(both.size() / 2))),
          host::Elements(weights).get(token, slot));
    }
    if (call[shared_width] != 0) {
      add(times(call[shared_down_proj], 0,
                swiglu(times(call[shared_gate_proj], 0, input), times(call[shared_up_proj], 0, input))),
          call.has(shared_logits) ? sigmoid(call.elements(shared_logits).get(token)) : 1);
    }
    for (std::size_t at = 0; at < sums.size(); ++at) call.elements(out).set(sums[at], token, at);
  }
}

Cost ExpertSteps::cost(const Call& call, const TensorView& ids) const {
  std::multiset<i64> rows;
  for (i64 slot = 0; slot < ids.numel(); ++slot)
    rows.insert(local_expert(call, host::Elements(ids).raw<i64>(slot / ids.shape[1], slot % ids.shape[1])));
  rows.erase(-1);
  const i64 used = std::ssize(std::set(rows.begin(), rows.end()));
  const i64 expert = 3 * call[hidden] * call[intermediate], shared = 3 * call[hidden] * call[shared_width];
  return {.bytes = 2 * static_cast<double>(used * expert + shared + 2 * call[x].numel()),
          .flops = 2 * static_cast<double>(std::ssize(rows) * expert + call[num_tokens] * shared)};
}

}  // namespace cukiln::moe
