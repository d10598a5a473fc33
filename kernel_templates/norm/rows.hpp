// What both directions of the norm share on the host.
#pragma once

#include "common/describing.hpp"
#include "norm/arguments.cuh"

namespace cukiln::norm {

inline Size hidden_size(Operation& op) {
  return op.size("hidden", "Values in a row").at_most(16384).usual(7168);
}
inline Type row_dtype(Operation& op) {
  return op.dtypes("dtype", "The dtype of x, the weight and the other activations",
                   {DType::bf16, DType::f16, DType::f32});
}
inline Flag zero_centred_option(Operation& op) { return op.flag("zero_centred", "The gain is 1 + weight"); }
inline Real out_scale_option(Operation& op) {
  return op.real("out_scale", "Multiplies the result").defaults_to(1);
}

inline Rows rows_of(const TensorView& view) {
  return view.rank == 3 ? Rows{view.data, view.strides[0], view.strides[1]}
                        : Rows{view.data, 0, view.strides[0]};
}

/// A row of e4m3 needs only a run's 8 bytes.
inline bool are_aligned(const Call& call, std::initializer_list<Tensor> tensors) {
  return std::ranges::all_of(tensors, [&](const Tensor& tensor) {
    return alignment_of(call[tensor]) >= (size_of(call[tensor].dtype) == 1 ? 8 : kRunBytes);
  });
}

inline Size thread_runs_tunable(Operation& op) {
  return op.tunable("thread_runs", "Runs of 16 bytes for a thread", {2, 4, 8});
}

inline i64 runs_of_row(i64 hidden, DType dtype) { return ceil_div(hidden * size_of(dtype), kRunBytes); }

inline i64 threads_of_row(i64 row_runs, i64 thread_runs) {
  constexpr i64 kMostThreads = 512;
  return round_up(ceil_div(row_runs, std::max(thread_runs, ceil_div(row_runs, kMostThreads))), kWarp);
}

/// One step of the dtype.
inline host::Tolerance rounded_to(DType dtype) {
  return {.relative = dtype == DType::f32 ? 1e-5 : dtype == DType::f16 ? 0x1p-10 : 0x1p-7, .absolute = 1e-5};
}

}  // namespace cukiln::norm
