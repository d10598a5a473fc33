// What the tests of the casts share.
#pragma once

#include <cmath>
#include <cukiln/ops/quant.hpp>

#include <cukiln/testing/operations.hpp>
#include "common/quantiser_reference.hpp"

namespace cukiln::test {

inline const std::string kPackedScales =
    " use_tma_aligned_col_major_sf=true round_sf=true use_packed_ue8m0=true";

inline void fill_with(const TensorView& view, double value) {
  host::Random::fill(view, [=] { return value; });
}

/// Puts a NaN and both infinities into separate rows and columns of `x`.
inline const HostCase& with_non_finite_values(const HostCase& inputs) {
  inputs["x"].set(NAN, 0, 1);
  inputs["x"].set(INFINITY, 1, 40);
  inputs["x"].set(-INFINITY, 2, 130);
  return inputs;
}

}  // namespace cukiln::test
