// The gate with its derivatives.
#pragma once

#include "delta/activations.cuh"

namespace cukiln::delta {

struct GateValue {
  /// The log2 of the decay, and the derivatives of its natural logarithm by g and by A_log.
  float log_decay, by_gate, by_a_log;
};

/// `x` is g with its bias, and `a` the exponential of A_log.
template <Gate kGate>
CUKILN_DEVICE GateValue evaluate_gate(float x, float a, float lower_bound) {
  if constexpr (kGate == Gate::activated) return {x * kLog2E, 1, 0};
  const float small = approximate_exp2(-fabsf(x) * (kGate == Gate::softplus ? kLog2E : a * kLog2E));
  const float most = approximate_reciprocal(1 + small), least = small * most, sigmoid = x > 0 ? most : least;
  if constexpr (kGate == Gate::softplus) {
    const float log_decay = -a * quick_softplus2(x * kLog2E, small);
    return {log_decay, -a * sigmoid, log_decay * (1 / kLog2E)};
  }
  const float slope = lower_bound * a * most * least;
  return {lower_bound * kLog2E * sigmoid, slope, x * slope};
}

/// The gradient of a decay's logarithm is in proportion to the decay, so this factor undoes a floor.
CUKILN_DEVICE float below_floor(float log_decay, float floor) {
  return approximate_exp2(fminf(log_decay - floor, 0));
}

/// Of a head, and of this lane's two channels in it.
struct GateParameters {
  float a_log;
  Vector<float, 2> biases;

  template <int kHead, bool kScalarGate>
  static CUKILN_DEVICE GateParameters of(const Problem& problem, int head) {
    GateParameters parameters{a_log_of(problem, head)};
    if (problem.dt_bias == nullptr) return parameters;
    const float* const own =
        problem.dt_bias + (kScalarGate ? head : head * kHead + 16 * warp_index() + fresh_lane_index() / 4);
    parameters.biases = {own[0], kScalarGate ? 0 : own[8]};
    return parameters;
  }
};

}  // namespace cukiln::delta
