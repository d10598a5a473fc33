// The arguments of this family's kernels. The host fills these, and each device type adds its methods to one.
#pragma once

#include "common/arguments.cuh"

namespace cukiln {

struct MatrixData {
  u8* data;
  i64 stride_bytes;
};

template <class Elements = MatrixData, class Factors = ScalesData>
struct ScaledData {
  Elements elements;
  Factors scales;
};

template <class Source = ScaledData<>>
struct GatherData {
  Source source;
  const int* indices;
  i64 source_rows;
  FaultSink faults;
};

template <class Out = MatrixData, class Factors = ScalesData>
struct QuantiserData {
  Out out;
  Factors scales;
  float amax_floor;
};

template <class Half = MatrixData>
struct SwigluData {
  Half gates, linears;
  float limit;
};

/// The routing weight of each row of an expert-major buffer.
struct RoutingData {
  const int* pos_to_slot;
  const float* weights;
  i64 slots;
  FaultSink faults;
};

template <class Activation = SwigluData<>, class Routing = RoutingData>
struct RoutedData {
  Activation activation;
  Routing routing;
  const int* pos_to_expert;
  unsigned long long* clamped_count;
};

}  // namespace cukiln
