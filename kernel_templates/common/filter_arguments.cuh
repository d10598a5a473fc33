// The arguments of a short causal convolution, wherever one runs. The host and the device both include this.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln {

/// Packed (channels, width) and (channels). The bias is null if there is none.
struct FilterWeights {
  const void* taps;
  const void* bias;
};

/// Earlier inputs as (slots, channels, columns), the oldest first; null if absent. Strides count elements.
struct FilterStates {
  void* data;
  i64 slot_stride;
  i64 channel_stride;
  i64 column_stride;
  int columns;
};

}  // namespace cukiln
