// How the scales of a quantised matrix are made and stored.
#pragma once

#include "common/describing.hpp"
#include "common/quantiser_reference.hpp"

namespace cukiln {

/// For signatures.
inline const std::string kScaleFlags = "use_tma_aligned_col_major_sf, round_sf, use_packed_ue8m0";

/// Adds the other layouts to a tensor that was declared as rows of scales. Columns lie on 16 bytes, for TMA.
inline Tensor with_scale_layouts(const Tensor& scales, const Formula& is_column_major,
                                 const Formula& is_packed, const Formula& rows_in_16_bytes = 4) {
  const Form rows = scales.any_row_stride().info().forms.front();
  const auto add = [&](const Formula& when, const Formula& dtype, const Shape& shape, bool by_columns) {
    scales.or_when(when, dtype, shape).any_stride(by_columns ? 1 : 0);
    if (by_columns) scales.strided({1, round_up(rows.shape[0], rows_in_16_bytes)});
    if (rows.free_axes == 3) scales.any_strides();
  };
  add(is_column_major, rows.dtype, rows.shape, true);
  if (is_packed.is(0)) return scales;
  const Shape words = {rows.shape[0], ceil_div(rows.shape[1], 4)};
  add(is_packed, DType::i32, words, false);
  add(is_packed && is_column_major, DType::i32, words, true);
  return scales;
}

inline ScalesData scales_of(const TensorView& view) {
  const int rows = std::max(view.rank - 2, 0);
  return {Address{view.data}, view.strides[rows], view.strides[rows + 1]};
}

inline const char* storage_name(DType dtype) {
  return dtype == DType::i32     ? "ScaleStorage::packed"
         : dtype == DType::ue8m0 ? "ScaleStorage::bytes"
         : dtype == DType::e4m3  ? "ScaleStorage::e4m3"
                                 : "ScaleStorage::f32";
}

inline Flag column_major_flag(Operation& op) {
  return op.flag("use_tma_aligned_col_major_sf", "Store scales column-major");
}
inline Flag round_flag(Operation& op) { return op.flag("round_sf", "Round scales up to powers of two"); }
inline Flag packed_flag(Operation& op) {
  return op.flag("use_packed_ue8m0", "Store scales as exponent bytes, four to a word");
}

struct ScaleFlags {
  explicit ScaleFlags(Operation& owner) : op(owner) {}

  Operation& op;
  Flag column_major = column_major_flag(op);
  Flag round = round_flag(op);
  Flag packed = packed_flag(op);

  void check(const Plan& plan) const {
    op.require(!plan[packed] || plan[round], "use_packed_ue8m0 needs round_sf");
  }
};

/// The least magnitude that a block's scale is made for.
struct AmaxFloor {
  explicit AmaxFloor(Operation& owner) : op(owner) {}

  Operation& op;
  Real given =
      op.real("sf_clamp_min", "The least magnitude that a scale is made for, in place of the format's")
          .optional();

  float operator()(const Call& call, quant::Format format = quant::e4m3,
                   DType scale_dtype = DType::f32) const {
    const float largest = format == quant::e4m3 ? 448 : format == quant::e2m1 ? 6 : 65024;
    const float least_scale = scale_dtype == DType::e4m3 ? 0x1p-9F : 0x1p-126F;
    if (!call.has(given))
      return scale_dtype == DType::e4m3 || format == quant::e2m1 ? largest * least_scale : 1e-4F;
    const float floor = call.narrow(given);
    op.require(floor >= largest * least_scale && std::isfinite(floor), "sf_clamp_min is ", call[given],
               "; expected ", static_cast<int>(largest),
               scale_dtype == DType::e4m3 ? " times a positive e4m3" : " times a positive normal f32");
    return floor;
  }
};

/// The scales of a result.
struct ResultScales {
  explicit ResultScales(Operation& owner) : op(owner) {}

  Operation& op;
  ScaleFlags flags{op};
  Type dtype = op.option<DType>("sf_dtype", "The dtype of scales that are not packed; f32 if absent")
                   .one_of({DType::f32, DType::ue8m0, DType::e4m3})
                   .optional();
  Formula plain_dtype = or_else(dtype, DType::f32);
  Formula stored_dtype = choose(flags.packed, DType::i32, plain_dtype);
  Formula rows_in_16_bytes = choose(equal(plain_dtype, DType::f32), 4, 16);

  Tensor declare(const Shape& shape, const char* name = "out_sf") const {
    return with_scale_layouts(op.output(name, "Scales", plain_dtype, shape).shows(dtype), flags.column_major,
                              flags.packed, rows_in_16_bytes);
  }
  DType stored(const Values& values) const { return from_bits<DType>(stored_dtype(values)); }
  const char* storage(const Plan& plan) const { return storage_name(stored(plan)); }

  void check(const Plan& plan, bool is_always_rounded = false) const {
    if (!is_always_rounded) flags.check(plan);
    const bool is_rounded = is_always_rounded || plan[flags.round];
    op.require(plan[dtype] != DType::ue8m0 || (is_rounded && !plan[flags.packed]),
               "sf_dtype ue8m0 needs round_sf, and no use_packed_ue8m0");
    op.require(plan[dtype] != DType::e4m3 || !is_rounded,
               "sf_dtype e4m3 holds no scale that is rounded to a power of two");
  }
};

}  // namespace cukiln
