// How the scales of a quantised matrix are stored.
#pragma once

#include "common/describing.hpp"

namespace cukiln {

/// For signatures.
inline const std::string kScaleFlags = "use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0";

/// Adds the other two layouts to a tensor that was declared as rows of scales.
inline Tensor with_scale_layouts(const Tensor& scales, const Formula& is_column_major,
                                 const Formula& is_packed) {
  const Form rows = scales.any_row_stride().info().forms.front();
  const Shape strides = {1, round_up(rows.shape[0], 4)};
  scales.or_when(is_column_major, rows.dtype, rows.shape).strided(strides).any_stride(1);
  if (rows.free_axes == 3) scales.any_strides();
  if (is_packed.is(0)) return scales;
  return scales.or_when(is_packed, DType::i32, {rows.shape[0], ceil_div(rows.shape[1], 4)})
      .strided(strides)
      .any_stride(1);
}

inline Flag column_major_flag(Operation& op) {
  return op.flag("use_tma_aligned_col_major_sf", "Store scales column-major");
}
inline Flag round_flag(Operation& op) { return op.flag("round_sf", "Round scales up to powers of two"); }

struct ScaleFlags {
  explicit ScaleFlags(Operation& owner) : op(owner) {}

  Operation& op;
  Flag column_major = column_major_flag(op);
  Flag round = round_flag(op);
  Flag packed = op.flag("use_packed_ue8m0", "Store scales as exponent bytes, four to a word");

  void check(const Plan& plan) const {
    op.require(!plan[packed] || (plan[column_major] && plan[round]),
               "use_packed_ue8m0 needs use_tma_aligned_col_major_sf and round_sf");
  }
};

}  // namespace cukiln
