#pragma once

#include <cukiln/ops/engram.hpp>

#include "mhc/streams_operation.hpp"

namespace cukiln::engram {

/// The inputs and options of both directions of the gate.
class GateOperation : public detail::StreamsOperation {
 public:
  detail::TensorField x = input("hidden_states", "The streams, (num_tokens, hc_mult, hidden)");
  detail::TensorField k = input("k", "A key for each stream");
  detail::TensorField v = input("v", "The value, (num_tokens, hidden)");
  detail::TensorField weights = input("weight_fused", "From fused_weight, (hc_mult, hidden)");

  detail::Field<double> clamp_value =
      option<double>("clamp_value", "The least magnitude of a similarity").defaults_to(1e-6);
  detail::Field<bool> add_residual =
      option<bool>("add_residual", "Whether the output includes hidden_states").defaults_to(true);

  void infer(detail::Call& call) const override { infer_sizes(call, x); }

 protected:
  GateOperation(const char* name, const char* summary)
      : StreamsOperation(name, summary, StreamCount::engram) {}

  void state_inputs(detail::Layouts& layouts) const {
    state_streams(layouts, x);
    state_streams(layouts, k);
    state_rows(layouts, v);
    layouts.set(weights, DType::f32, {layouts[streams], layouts[hidden]}).aligned(16);
  }
};

}  // namespace cukiln::engram
