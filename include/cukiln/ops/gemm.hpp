// FP8 matrix products on Hopper. docs/gemm.md gives the shapes and limits.
//
// Operands are e4m3 with k contiguous, and `out` is bf16 or f16. Scales are f32 with any strides: one for
// each 1x128 strip of `a`, and one for each 128x128 block of `b`. None of these needs a workspace.
#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>
#include <optional>

namespace cukiln::gemm {

/// The order of the scales' last two axes.
enum class ScaleMajor {
  k,   ///< (rows, k / 128), as the casts return them
  mn,  ///< (k / 128, rows)
};

struct Options {
  ScaleMajor scale_major_mode = ScaleMajor::k;
  /// Lets the kernel set itself up while the one before it in the stream still runs.
  bool enable_pdl = false;
};

/// out (m, n) = a (m, k) * transpose(b (n, k)).
CUKILN_API void fp8(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                    const TensorView& a_scale, const TensorView& b_scale, const Options& options,
                    const TensorView& out);

/// Which rows belong to which group. Give exactly one of the three tensors, all i32.
struct Groups {
  /// (groups + 1): group g has the rows from m_indptr[g] up to m_indptr[g + 1].
  TensorView m_indptr;
  /// (groups): where each group ends, such as `expert_end` of moe::get_fused_mapping. The next group starts
  /// at the following multiple of `group_alignment`.
  TensorView group_ends;
  /// (m): each row's group, or -1 for padding, such as `pos_to_expert`. Groups start at multiples of 128
  /// rows.
  TensorView row_groups;
  std::int64_t group_alignment = 1;
};

/// Multiplies each group's rows of a (m, k) by its own matrix in b (groups, n, k), into out (m, n).
CUKILN_API void fp8_grouped(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                            const TensorView& a_scale, const TensorView& b_scale, const Groups& groups,
                            const Options& options, const TensorView& out);

struct Mask {
  /// (groups), i32: how many of each group's rows are in use.
  TensorView masked_m;
  /// The usual value in `masked_m`, which chooses the tile size and never changes a result. Unset, it is m.
  std::optional<std::int64_t> expected_m;
};

/// Multiplies the rows in use of a (groups, m, k) by b (groups, n, k), into out (groups, m, n).
CUKILN_API void fp8_masked(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                           const TensorView& a_scale, const TensorView& b_scale, const Mask& mask,
                           const Options& options, const TensorView& out);

struct BmmOptions {
  bool enable_pdl = false;
};

/// out (batch, m, n) = a_scale * b_scale * a (batch, m, k) * b (batch, k, n). Each matrix of b is
/// column-major, and the scales have no axes.
CUKILN_API void bmm_fp8(Runtime& runtime, Stream stream, const TensorView& a, const TensorView& b,
                        const TensorView& a_scale, const TensorView& b_scale, const BmmOptions& options,
                        const TensorView& out);

}  // namespace cukiln::gemm
