// The inputs of every operation that projects the normalised streams.
#pragma once

#include "mhc/mixes.hpp"

namespace cukiln::mhc {

struct ProjectionInputs {
  ProjectionInputs(const Tokens& sizes, Formula rows) : tokens(sizes), channels(std::move(rows)) {}

  const Tokens& tokens;
  Formula channels;

  Formula columns = tokens.streams * tokens.hidden;
  Tensor residual = tokens.streams_in("residual", "The streams");
  Tensor fn = tokens.op.input("fn", "The projection", DType::f32, {channels, columns})
                  .aligned(16)
                  .drawn([](const TensorView& view, const Call&, host::Random& random) {
                    random.fill_normal(view, 0, 1 / std::sqrt(static_cast<double>(view.shape[1])));
                  });
  Tensor norm_weight = tokens.op.input("norm_weight", "The norm's gain", DType::f32, {columns})
                           .aligned(16)
                           .optional()
                           .normal(1, 0.1);
  Real rms_eps = tokens.op.real("rms_eps", "Added to the mean square").defaults_to(1e-6);

  ProjectionData weights(const Call& call) const { return {call.data(fn), call.data(norm_weight)}; }
  Numbers rounded_weights(const Call& call) const {
    return reference::projection_weights(call[fn], call[norm_weight]);
  }
};

/// Of a projection on its own.
inline Size any_channels(const Tokens& tokens) {
  return tokens.op.size("channels", "Rows of fn").at_most(80).derived(tokens.streams * (tokens.streams + 2));
}

}  // namespace cukiln::mhc
