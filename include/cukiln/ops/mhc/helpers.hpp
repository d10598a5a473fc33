// Part of <cukiln/ops/mhc.hpp>.
#pragma once

#include <cukiln/ops/mhc.hpp>
#include <cukiln/ops/mhc/types.hpp>

namespace cukiln::mhc {

/// Consecutive sublayers, as arrays of views. The last sublayer may have no output yet.
struct Sublayers {
  std::int64_t count = 0;
  const TensorView* pre_mixes = nullptr;
  const TensorView* layer_inputs = nullptr;  ///< overwritten
  /// `count` or one less: the length of the arrays below.
  std::int64_t finished = 0;
  const TensorView* layer_outputs = nullptr;
  const TensorView* post_mixes = nullptr;
  const TensorView* comb_mixes = nullptr;
  const TensorView* residuals = nullptr;  ///< overwritten
};

inline void multilayer_recompute(Runtime& runtime, Stream stream, const TensorView& initial_residual,
                                 const Sublayers& of) {
  multilayer_recompute(runtime, stream, initial_residual, {of.pre_mixes, of.count},
                       {of.layer_outputs, of.finished}, {of.post_mixes, of.finished},
                       {of.comb_mixes, of.finished}, {of.layer_inputs, of.count},
                       {of.residuals, of.finished});
}

}  // namespace cukiln::mhc
