// The fields, layouts and checks that the operations of this family share.
#pragma once

#include <cukiln/detail/dispatch.hpp>

#include "quant/launch.hpp"

namespace cukiln::quant {

using detail::alignment_of;
using detail::Call;
using detail::ceil_div;
using detail::described;
using detail::Extent;
using detail::Field;
using detail::Launches;
using detail::Layouts;
using detail::Plan;
using detail::Registration;
using detail::registration;
using detail::TensorField;
using detail::Values;

enum class ScaleLayout { row, col, packed };

/// States a tensor of scales, one for each block of a matrix.
detail::TensorLayout& set_scales(Layouts& layouts, const TensorField& tensor, ScaleLayout layout, Extent rows,
                                 std::int64_t columns, BlockSize block);

inline BlockSize block_of(std::int64_t rows, std::int64_t columns) {
  return {static_cast<std::int32_t>(rows), static_cast<std::int32_t>(columns)};
}

/// Whether the lanes of a warp can hold a group of this many columns.
constexpr bool is_lane_group(std::int64_t columns) {
  return columns == 16 || columns == 32 || columns == 64 || columns == 128;
}

/// How the scales of a result are stored.
struct ScaleOptions {
  Field<bool> column_major, round, packed;

  ScaleLayout layout(const Values& values) const {
    return values[packed] ? ScaleLayout::packed : values[column_major] ? ScaleLayout::col : ScaleLayout::row;
  }
  template <class Options>
  void set(Call& call, const Options& options) const {
    call.set(column_major, options.use_tma_aligned_col_major_sf);
    call.set(round, options.round_sf);
    call.set(packed, options.use_packed_ue8m0);
  }
};

/// The scales that come with quantised data. Where `block` is empty there are none.
struct InputScales {
  TensorField tensor;
  Field<ScaleLayout> layout;

  void infer(Call& call) const;
  void state(Layouts& layouts, Extent rows, std::int64_t columns, std::optional<BlockSize> block) const;
  /// The device type of `elements` under these scales.
  std::string source_type(const Values& values, const std::string& elements, std::optional<BlockSize> block,
                          bool is_dense = false) const;
};

class CastOperation : public detail::Operation {
 public:
  TensorField x = input("x", "Values");
  Field<std::int64_t> num_tokens = count("num_tokens", "Rows").at_most(kMaxRows).usual(8001);
  Field<std::int64_t> hidden = size("hidden", "Values in a row").at_most(kMaxColumns).usual(7168);
  Field<DType> dtype;

  /// Reads the fields above from `x`.
  void infer(Call& call) const override;
  /// Random codes for quantised data, and scales around 1.
  void generate(const Call& call, host::Random& random) const override;

 protected:
  /// The first of `dtypes` is the usual one.
  CastOperation(const char* name, const char* summary, std::initializer_list<DType> dtypes);

  ScaleOptions scale_options();
  Field<bool> round_option() { return flag("round_sf", "Round scales up to powers of two"); }
  InputScales input_scales();

  /// `x` with any row stride.
  void state_x(Layouts& layouts, Extent rows, std::int64_t columns) const;
  /// A packed result of (num_tokens, hidden) values.
  void state_result(Layouts& layouts, const TensorField& tensor, DType type) const;

  /// Refuses a row that is not whole bytes of e2m1 or whole words of e5m6.
  void check_row(const Plan& plan, DType type) const;
  void check_scales(const Plan& plan, const ScaleOptions& scales) const;
  void check_group(const Plan& plan, std::int64_t group) const;

  /// The quantiser with the caller's scales.
  void prepare_with_scales(Plan& plan, Format format, BlockSize block) const;
  void bind_with_scales(const Call& call, Launches& launches, const TensorView& sf,
                        const TensorView& out) const;
};

/// A cast that can also give only its scales, or take the caller's.
class ThreeWayCast : public CastOperation {
 public:
  TensorField sf = input("sf", "Scales to use in place of computed ones").optional();
  TensorField out = output("out", "Quantised values").optional();
  TensorField out_sf = output("out_sf", "Scales").optional();

  Field<Format> fmt = option<Format>("fmt", "The format of out", {"e4m3", "e2m1", "e5m6"}).usual(e4m3);
  ScaleOptions scales = scale_options();
  Field<bool> sf_only = flag("sf_only", "Give only the scales");
  Field<bool> precomputed_sf = presence("precomputed_sf", sf);

 protected:
  using CastOperation::CastOperation;

  void state_tensors(Layouts& layouts, BlockSize block) const;
  void check_options(const Plan& plan) const;
};

/// The value of an optional field.
template <class T>
std::optional<T> if_set(const Values& values, const Field<T>& field) {
  return values.has(field) ? std::optional(values[field]) : std::nullopt;
}

}  // namespace cukiln::quant
