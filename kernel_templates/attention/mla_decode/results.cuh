// Where a request's rows and its partial results lie. Its rows are its queries' heads, draft by draft.
#pragma once

#include "attention/mla_decode/arguments.cuh"
#include "attention/softmax.cuh"

namespace cukiln::attention::mla {

CUKILN_DEVICE int rows_of(const Problem& problem) { return problem.drafts * problem.heads; }

template <class T>
CUKILN_DEVICE T* row_in(const Problem& problem, const Rows& rows, int request, u32 row) {
  return static_cast<T*>(rows.data) + request * rows.request_stride +
         row / problem.heads * rows.draft_stride + row % problem.heads * rows.head_stride;
}

/// Cut for balance, a share has two slots: for a request that it continues, and for one that it begins.
CUKILN_DEVICE int slot_of(const Problem& problem, const Split& split, int piece) {
  return split.first_slot + (problem.piece_tokens != 0 ? piece : 2 * piece + (piece == 0));
}

CUKILN_DEVICE float* partial_row(const Problem& problem, int slot, int row) {
  return problem.partials + (i64{slot} * rows_of(problem) + row) * kPartialFloats;
}

/// What turns a row's sums into its results.
CUKILN_DEVICE float result_scale(const Problem& problem, float weight) {
  return weight == 0 ? 0 : problem.value_scale * approximate_reciprocal(weight);
}

CUKILN_DEVICE void write_lse(const Problem& problem, int request, int row, float reference, float weight) {
  if (problem.lse.data == nullptr) return;
  *row_in<float>(problem, problem.lse, request, row) =
      weight == 0 ? problem.empty_lse : fmaf(reference, 1 / kLog2E, logf(weight));
}

}  // namespace cukiln::attention::mla
