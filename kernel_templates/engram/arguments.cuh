// The arguments of the gate's kernels, which the host and the device both include.
#pragma once

#include "common/arguments.cuh"

namespace cukiln {

struct Saved {
  float* dot;
  float* gate_score;
  float* rstd_x;
  float* rstd_k;
};

template <class Rows = StreamsData>
struct GateData {
  Rows grad_out, x, k, v;
  const float *weights, *dot, *gate_score, *rstd_x, *rstd_k;
  const u8* mask;
};

struct GateGradientsData {
  bf16 *x, *k, *v;
  float* weights;
  i64 k_stride, v_stride;
};

}  // namespace cukiln
