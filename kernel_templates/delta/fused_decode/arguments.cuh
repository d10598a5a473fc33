// What the fused decode takes beside the recurrence's own arguments. The host and the device both include
// this.
#pragma once

#include "common/filter_arguments.cuh"
#include "delta/arguments.cuh"

namespace cukiln::delta {

struct Surroundings {
  /// Its heads are those of q, then of k, then of v.
  Rows x;
  FilterWeights filter_weights;
  FilterStates filter_states;
  Rows gate;
  /// Null if absent.
  const void* norm_weight;
  float norm_eps;
  Integers accepted;
  int key_heads;
};

}  // namespace cukiln::delta
