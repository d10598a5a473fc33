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
  u32 seed;
};

template <class Half = MatrixData>
struct SwigluData {
  Half gates, linears;
  float limit;
};

template <class Source = ScaledData<>, class Gradient = MatrixData, class Out = MatrixData,
          class Grad = MatrixData, class Quantiser = QuantiserData<>>
struct SwigluBackwardData {
  Source x;
  Gradient grad_out;
  Out out;
  Grad x_grad;
  Quantiser quantiser;
  float limit;
};

/// The routing weight of each row of an expert-major buffer.
struct RoutingData {
  const int* pos_to_slot;
  const float* weights;
  i64 slots;
  FaultSink faults;
};

/// Expert e has the rows from the first multiple of `alignment` that is not below ends[e - 1], up to ends[e].
struct ExpertRowsData {
  const int* ends;
  /// One for each row.
  const float* weights;
  FaultSink faults;
  int experts;
  u32 alignment;
  float factor;
};

enum class Weighting { none, by_slot, by_row };
enum class Padding { none, by_expert, by_ends };

template <class Activation = SwigluData<>, class Routing = RoutingData, class Experts = ExpertRowsData>
struct RoutedData {
  Activation activation;
  Routing routing;
  Experts experts;
  const int* pos_to_expert;
  unsigned long long* clamped_count;
  int counters;
};

}  // namespace cukiln
