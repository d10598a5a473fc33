#include "quant/swiglu.hpp"

#include <cmath>
#include <numeric>

namespace cukiln::quant {

SwigluTerms::SwigluTerms(float given_gate, float given_linear, std::optional<float> limit)
    : gate(limit && given_gate > *limit ? *limit : given_gate),
      linear(limit && std::fabs(given_linear) > *limit ? std::copysign(*limit, given_linear) : given_linear),
      denominator(1 + std::exp(-gate)),
      activation(gate / denominator * linear) {}

float SwigluInput::activation(const Call& call, i64 row, i64 column) const {
  const host::Elements given = call.elements(in.x);
  return SwigluTerms(given.get(row, column), given.get(row, call[in.hidden] + column), limit(call))
      .activation;
}

ExpertRows::ExpertRows(const CastInput& input) : in(input) {
  num_experts.derived(5, ends.given());
  ends.drawn([this](const TensorView& view, const Call& call, host::Random& random) {
    const i64 rows = call[in.num_tokens], experts = view.shape[0];
    for (i64 expert = 0, end = 0; expert < experts; ++expert) {
      const i64 start = std::min(round_up(end, call[alignment]), rows),
                share = (rows - start) / (experts - expert);
      end = start + (expert == 1 ? 0 : share - random.integer(0, share / 16 + 1));
      host::Elements(view).raw<int>(expert) = static_cast<int>(end);
    }
  });
}

ExpertRowsData ExpertRows::data(const Call& call, const Launches& launches) const {
  return {call.data(ends),
          call.data(weights),
          call.has(ends) ? launches.faults() : FaultSink{},
          call.narrow(num_experts),
          static_cast<u32>(call[alignment]),
          call.narrow(factor)};
}

bool ExpertRows::is_padding(const Call& call, i64 row) const {
  for (i64 expert = 0, start = 0; expert < call[ends].numel(); ++expert) {
    const i64 end = call.elements(ends).raw<int>(expert);
    if (start <= row && row < end) return false;
    start = round_up(end, call[alignment]);
  }
  return call.has(ends);
}

float routing_weight(const TensorView& pos_to_slot, const TensorView& weights, i64 row) {
  const std::int32_t slot = host::Elements(pos_to_slot).raw<std::int32_t>(row);
  return slot >= 0 && slot < weights.numel() ? static_cast<const float*>(weights.data)[slot] : 0;
}

void generate_routing(const TensorView& pos_to_slot, const TensorView& slot_to_pos, const TensorView& weights,
                      host::Random& random) {
  random.fill_uniform(weights);
  if (slot_to_pos) random.fill_integers(slot_to_pos, -1, 0);
  std::vector<std::int32_t> unused(weights.numel());
  std::iota(unused.begin(), unused.end(), 0);
  for (std::int32_t row = 0; row < pos_to_slot.shape[0]; ++row) {
    auto& slot = host::Elements(pos_to_slot).raw<std::int32_t>(row) = -1;
    if (unused.empty() || row % 16 == 15) continue;
    std::swap(unused[random.integer(0, std::ssize(unused))], unused.back());
    slot = unused.back();
    unused.pop_back();
    if (slot_to_pos) static_cast<std::int32_t*>(slot_to_pos.data)[slot] = row;
  }
}

host::Tolerance swiglu_tolerance(DType dtype) {
  if (dtype == DType::e4m3) return {.relative = 0.125, .absolute = 0x1p-9, .inexact_share = 1e-3};
  if (dtype == DType::bf16 || dtype == DType::f16)
    return {.relative = 0x1p-7, .absolute = 1e-6, .inexact_share = 1e-3};
  return {.relative = dtype == DType::f32 ? 1e-5 : 0};
}

}  // namespace cukiln::quant
