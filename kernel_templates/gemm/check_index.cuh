// Reports whatever the walk through the tiles clamps or skips.
#pragma once

#include <cukiln/device/faults.cuh>
#include "gemm/arguments.cuh"

namespace cukiln::gemm {

/// The first `kThreads` threads of every block share the work.
template <Form kForm, int kThreads>
CUKILN_DEVICE void check_index(const Problem& problem) {
  const int* const index = problem.index;
  const int entries = kForm == Form::batched ? 0 : kForm == Form::row_groups ? problem.rows : problem.groups;
#pragma unroll 1
  for (u32 at = blockIdx.x * kThreads + threadIdx.x; at < entries; at += gridDim.x * kThreads) {
    if constexpr (kForm == Form::row_groups) {
      const int group = index[at];
      const int of_step = index[at / kRowGroupStep * kRowGroupStep],
                of_slab = index[at / kSlabRows * kSlabRows];
      if (group >= problem.groups || (group >= 0 && (group != of_step || group != of_slab)))
        report(problem.faults, FaultCause::bad_group);
    } else {
      const int begin = kForm == Form::indptr           ? index[at]
                        : kForm == Form::ends && at > 0 ? max(index[at - 1], 0)
                                                        : 0;
      if (are_bad_offsets(begin, index[at + (kForm == Form::indptr)], problem.rows))
        report(problem.faults, FaultCause::bad_offsets);
    }
  }
  __syncwarp();
}

}  // namespace cukiln::gemm
