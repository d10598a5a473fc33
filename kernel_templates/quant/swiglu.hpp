// What the SwiGLU operations share on the host.
#pragma once

#include "quant/casts.hpp"

namespace cukiln::quant {

/// The matrix `x` of gates and linear terms, and their clamp.
struct SwigluInput {
  explicit SwigluInput(const CastInput& input) : in(input) { clamp_value.derived(to_bits(10.0), clamped); }

  const CastInput& in;
  Real clamp_value =
      in.op.real("swiglu_clamp_value", "Bounds gates above, and linear terms on both sides").optional();
  Flag clamped = in.op.presence("clamped", clamp_value);

  void infer(Call& call) const {
    in.infer(call);
    in.op.require(call[clamp_value] >= 0, "swiglu_clamp_value is ", call[clamp_value],
                  "; expected at least 0");
  }
  std::optional<float> limit(const Call& call) const {
    return call[clamped] ? std::optional(call.narrow(clamp_value)) : std::nullopt;
  }

  std::string type(const Plan& plan, Patches::Variant variant, bool evicts_first = false) const {
    return device_type("SwigluSource", in.type(plan, variant, evicts_first), plan[clamped]);
  }
  Patches::Variant choose(const Call& call, const Launches& launches) const {
    return Patches::choose(
        launches, call[in.num_tokens],
        alignment_of(call[in.x]) >= 16 && call[in.hidden] * size_of(call[in.dtype]) % 16 == 0);
  }
  SwigluData<> source(const Call& call) const {
    return {matrix_of(call[in.x]), matrix_of(call[in.x], call[in.hidden]), call.narrow(clamp_value)};
  }
  /// On the CPU.
  float activation(const Call& call, i64 row, i64 column) const;
};

/// The rows of a buffer in which each expert starts on a multiple of an alignment, and their weights.
struct ExpertRows {
  explicit ExpertRows(const CastInput& input);

  ExpertRowsData data(const Call& call, const Launches& launches) const;
  void check(const Call& call) const {
    in.op.require(call.has(weights) || call[factor] == 1, "routed_scaling_factor needs row_weights");
  }
  /// On the CPU.
  bool is_padding(const Call& call, i64 row) const;
  float weight(const Call& call, i64 row) const {
    return call.has(weights) ? call.elements(weights).get(row) * call.narrow(factor) : 1;
  }

  const CastInput& in;
  Size num_experts =
      in.op.count("num_experts", "The length of psum_num_tokens_per_expert").at_most(1 << 20).optional();
  Size alignment = in.op.integer("token_alignment", "Each expert's rows start on a multiple of this")
                       .per_call()
                       .between(1, kMaxRows)
                       .defaults_to(128);
  Real factor = in.op.real("routed_scaling_factor", "Multiplies row_weights").defaults_to(1);
  Tensor ends = in.op
                    .input("psum_num_tokens_per_expert", "Where each expert's rows end; the rest are padding",
                           DType::i32, {num_experts})
                    .optional("has_psum");
  Tensor weights = in.op.input("row_weights", "A routing weight for each row", DType::f32, {in.num_tokens})
                       .optional()
                       .uniform(0, 1);
};

/// For signatures.
inline const std::string kExpertRows =
    "psum_num_tokens_per_expert, row_weights, routed_scaling_factor, token_alignment";

inline RoutingData routing_of(const TensorView& positions, const TensorView& weights,
                              const Launches& launches) {
  return {Address{positions.data}, Address{weights.data}, weights.numel(),
          positions ? launches.faults() : FaultSink{}};
}

/// One element on the CPU.
struct SwigluTerms {
  SwigluTerms(float given_gate, float given_linear, std::optional<float> limit);

  float gate, linear, denominator, activation;
};

/// The weight of a row on the CPU.
float routing_weight(const TensorView& pos_to_slot, const TensorView& weights, i64 row);

/// Gives most rows a slot of their own, and the slots uniform weights. `slot_to_pos` may be absent.
void generate_routing(const TensorView& pos_to_slot, const TensorView& slot_to_pos, const TensorView& weights,
                      host::Random& random);

/// The CPU's exponential may differ from the GPU's in the last place, which can tip a code over.
host::Tolerance swiglu_tolerance(DType dtype);

}  // namespace cukiln::quant
