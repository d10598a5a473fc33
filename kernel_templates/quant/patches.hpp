// How this family's kernels are named and launched.
#pragma once

#include <cukiln/ops/quant/types.hpp>

#include "common/describing.hpp"
#include "quant/arguments.cuh"

namespace cukiln::quant {

/// Leaves room for a tile past the last row in a 32-bit index.
inline constexpr i64 kMaxRows = (i64{1} << 31) - (1 << 20);
inline constexpr i64 kMaxColumns = 1 << 26;

/// The template arguments of `Patch` in patch.cuh.
struct Patch {
  i64 run;
  i64 rows;
  i64 across;
  i64 down = 1;
  i64 threads = across * down;
  i64 bands = 1;

  /// For the kernels that give a block a row: the fewest warps that cover it in this many passes.
  static Patch of_row(i64 columns, i64 run, i64 passes);

  bool operator==(const Patch&) const = default;
  std::string type(i64 columns) const;
  LaunchConfig launch(i64 matrix_rows, i64 columns) const;
};

/// An operation's variants. Few rows cannot fill the GPU, so smaller patches spread them over more threads.
struct Patches {
  enum Id { kManyRows, kFewRows, kAnyAlignment };
  struct Variant {
    Id id;
    const Patch& patch;

    bool is_aligned() const { return id != kAnyAlignment; }
  };

  Patch many_rows;
  Patch few_rows = many_rows;

  /// Keeps the patches in the plan, and calls `add(variant)` for each variant.
  template <class Add>
  void list(Plan& plan, Add add) const {
    plan.keep(*this);
    add(Variant{kManyRows, many_rows});
    if (few_rows != many_rows) add(Variant{kFewRows, few_rows});
    add(Variant{kAnyAlignment, few_rows});
  }

  static Variant choose(const Launches& launches, i64 rows, bool is_aligned) {
    const auto& kept = launches.kept<Patches>();
    if (!is_aligned) return {kAnyAlignment, kept.few_rows};
    if (rows <= 128 && kept.few_rows != kept.many_rows) return {kFewRows, kept.few_rows};
    return {kManyRows, kept.many_rows};
  }
};

/// The dtype that holds a format.
constexpr DType storage_of(Format format) {
  return format == e4m3 ? DType::e4m3 : format == e2m1 ? DType::i8 : DType::u8;
}
constexpr bool is_quantised(DType dtype) { return size_of(dtype) == 1; }
constexpr bool is_fp4(DType dtype) { return dtype == DType::i8 || dtype == DType::e2m1; }
constexpr i64 bits_per_value(DType dtype) {
  return is_fp4(dtype) ? 4 : dtype == DType::u8 ? 12 : 8 * size_of(dtype);
}

std::string format_type(DType dtype);
std::string input_type(DType dtype, i64 columns, bool is_aligned, bool evicts_first = false);
/// Packed, and starting on 16 bytes.
std::string output_type(DType dtype, i64 columns);

inline MatrixData matrix_of(const TensorView& view, i64 first_column = 0) {
  return {static_cast<u8*>(view.data) + (view.data != nullptr ? first_column * size_of(view.dtype) : 0),
          view.strides[0] * size_of(view.dtype)};
}

}  // namespace cukiln::quant
