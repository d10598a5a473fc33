// What the SwiGLU operations share on the host.
#pragma once

#include "quant/cast_operation.hpp"

namespace cukiln::quant {

/// `SwigluSource` in swiglu.cuh.
struct SwigluArgument {
  SwigluArgument(const TensorView& x, float clamp) : gates(x), linears(x, x.shape[1] / 2), limit(clamp) {}

  static std::string type(DType dtype, std::int64_t hidden, bool is_aligned, bool is_clamped) {
    return device_type("SwigluSource", input_type(dtype, hidden, is_aligned), is_clamped);
  }
  static bool is_aligned(const TensorView& x) {
    return alignment_of(x) >= 16 && x.shape[1] / 2 * size_of(x.dtype) % 16 == 0;
  }

  MatrixArgument gates;
  MatrixArgument linears;
  float limit;
};

/// `RoutingWeights` in swiglu.cuh.
struct RoutingArgument {
  RoutingArgument(const TensorView& positions, const TensorView& values, const detail::Launches& launches)
      : pos_to_slot(positions.data),
        weights(values.data),
        slots(values.numel()),
        faults(positions ? launches.faults() : detail::FaultWords{}) {}

  void* pos_to_slot;
  void* weights;
  std::int64_t slots;
  detail::FaultWords faults;
};

/// Adds the clamp to an operation whose `x` holds `hidden` gates and then as many linear terms.
template <class Base>
class WithSwiglu : public Base {
 public:
  Field<double> clamp_value =
      this->template option<double>("swiglu_clamp_value",
                                    "Bounds gates above, and linear terms on both sides")
          .optional();
  Field<bool> clamped = this->presence("clamped", clamp_value);

  void infer(Call& call) const override {
    Base::infer(call);
    this->require(call[this->hidden] % 2 == 0, "x has ", call[this->hidden],
                  " columns; expected as many gates as linear terms");
    call.set(this->hidden, call[this->hidden] / 2);
    this->require(call[clamp_value] >= 0, "swiglu_clamp_value is ", call[clamp_value],
                  "; expected at least 0");
  }

  void derive(Values& values) const override {
    if (values[clamped] && !values.has(clamp_value)) values.set(clamp_value, 10);
  }

 protected:
  using Base::Base;

  std::optional<float> limit(const Call& call) const {
    return call[clamped] ? std::optional(static_cast<float>(call[clamp_value])) : std::nullopt;
  }
};

/// One element on the CPU.
struct SwigluTerms {
  SwigluTerms(float given_gate, float given_linear, std::optional<float> limit);

  float gate, linear, denominator, activation;
};

/// The weight of a row on the CPU.
float routing_weight(const TensorView& pos_to_slot, const TensorView& weights, std::int64_t row);

/// Gives most rows a slot of their own, and the slots uniform weights. `slot_to_pos` may be absent.
void generate_routing(const TensorView& pos_to_slot, const TensorView& slot_to_pos, const TensorView& weights,
                      host::Random& random);

/// The CPU's exponential may differ from the GPU's in the last place, which can tip a code over.
host::Tolerance swiglu_tolerance(DType dtype);

}  // namespace cukiln::quant
