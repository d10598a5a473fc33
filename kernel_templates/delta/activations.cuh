// The gate and beta, one value at a time and to the precision of f32.
#pragma once

#include <cukiln/device/approximate.cuh>
#include "delta/arguments.cuh"

namespace cukiln::delta {

CUKILN_DEVICE float activate_beta(const Problem& problem, float beta) {
  const float sigmoid = approximate_reciprocal(1 + approximate_exp2(-kLog2E * beta));
  return problem.beta_sigmoid_factor == 0 ? beta : problem.beta_sigmoid_factor * sigmoid;
}

CUKILN_DEVICE float softplus(float x) {
  const float small = __expf(-fabsf(x));
  const float series = small * fmaf(small, fmaf(small, fmaf(small, -0.25F, 1.0F / 3), -0.5F), 1);
  return fmaxf(x, 0) + (small < 0.05F ? series : __logf(1 + small));
}

/// log2(1 + 2^x), given 2^-|x|. As a polynomial it keeps its relative precision, 6e-5, for the weakest gates.
CUKILN_DEVICE float quick_softplus2(float x, float small) {
  const float ratio =
      (((0.0596515F * small - 0.2271195F) * small + 0.4418990F) * small - 0.7169875F) * small + 1.4426132F;
  return fmaf(small, ratio, fmaxf(x, 0));
}

/// `x` is g with its bias, and `a` the exponential of A_log.
template <Gate kGate>
CUKILN_DEVICE float log_decay_of(float x, float a, float lower_bound) {
  if constexpr (kGate == Gate::lower_bound) return __fdividef(lower_bound, 1 + __expf(-a * x));
  return kGate == Gate::softplus ? -a * softplus(x) : x;
}

CUKILN_DEVICE float decay_of(float logarithm) {
  // Near 1 the exponential's last place matters: a slow gate applies the same error thousands of times.
  const float series = fmaf(logarithm, fmaf(logarithm, fmaf(logarithm, 1.0F / 6, 0.5F), 1), 1);
  return fabsf(logarithm) < 0.02F ? series : __expf(logarithm);
}

CUKILN_DEVICE float a_log_of(const Problem& problem, int head) {
  return problem.a_log != nullptr ? problem.a_log[head] : 0;
}

}  // namespace cukiln::delta
