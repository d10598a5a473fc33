// The activations of convolutions and gates on the host, in f64, and how close their results must be.
#pragma once

#include <cukiln/ops/activation.hpp>

#include "common/describing.hpp"

namespace cukiln {

inline double activate(Activation activation, double x) {
  return (activation == Activation::silu ? x : 1) / (1 + std::exp(-x));
}

inline double slope_of(Activation activation, double x) {
  const double sigmoid = activate(Activation::sigmoid, x);
  return activation == Activation::silu ? sigmoid * (1 + x * (1 - sigmoid)) : sigmoid * (1 - sigmoid);
}

/// `absolute` allows for terms that cancel.
inline host::Tolerance within_one_step(DType dtype, double absolute) {
  return {.relative = dtype == DType::f32   ? 1e-5
                      : dtype == DType::f16 ? 0x1p-10
                                            : 0x1p-7,
          .absolute = absolute};
}

}  // namespace cukiln
