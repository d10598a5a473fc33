// The host's side of the device structs of this family: their type names, and their bytes as arguments.
#pragma once

#include <cukiln/detail/operation.hpp>
#include <cukiln/ops/quant.hpp>

namespace cukiln::quant {

/// Leaves room for a tile past the last row in a 32-bit index.
inline constexpr std::int64_t kMaxRows = (std::int64_t{1} << 31) - (1 << 20);
inline constexpr std::int64_t kMaxColumns = 1 << 26;

/// `Patch` in patch.cuh.
struct Patch {
  std::int64_t run;
  std::int64_t rows;
  std::int64_t across;
  std::int64_t down = 1;
  std::int64_t threads = across * down;
  std::int64_t bands = 1;

  /// For the kernels that give a block a row: the fewest warps that cover it in this many passes.
  static Patch of_row(std::int64_t columns, std::int64_t run, std::int64_t passes);

  bool operator==(const Patch&) const = default;
  std::string type(std::int64_t columns) const;
  LaunchConfig launch(std::int64_t matrix_rows, std::int64_t columns) const;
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
  void list(detail::Plan& plan, Add add) const {
    plan.keep(*this);
    add(Variant{kManyRows, many_rows});
    if (few_rows != many_rows) add(Variant{kFewRows, few_rows});
    add(Variant{kAnyAlignment, few_rows});
  }

  static Variant choose(const detail::Launches& launches, std::int64_t rows, bool is_aligned) {
    const auto& kept = launches.plan().kept<Patches>();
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
constexpr std::int64_t bits_per_value(DType dtype) {
  return dtype == DType::i8 ? 4 : dtype == DType::u8 ? 12 : 8 * size_of(dtype);
}
/// The last size of a tensor that holds this many values in a row.
constexpr std::int64_t stored_columns(DType dtype, std::int64_t columns) {
  return is_quantised(dtype) ? columns * bits_per_value(dtype) / 8 : columns;
}

/// "name<first,second>".
template <class First, class... Rest>
std::string device_type(const char* name, const First& first, const Rest&... rest) {
  return detail::concat(name, "<", TemplateArg(first).text(), ("," + TemplateArg(rest).text())..., ">");
}

std::string input_type(DType dtype, std::int64_t columns, bool is_aligned);
/// Packed, and starting on 16 bytes.
std::string output_type(DType dtype, std::int64_t columns);

struct MatrixArgument {
  explicit MatrixArgument(const TensorView& view, std::int64_t first_column = 0)
      : address(reinterpret_cast<std::uintptr_t>(view.data) + first_column * size_of(view.dtype)),
        stride_bytes(view.strides[0] * size_of(view.dtype)) {}

  std::uintptr_t address;
  std::int64_t stride_bytes;
};

struct ScalesArgument {
  explicit ScalesArgument(const TensorView& view)
      : words(view.data), row_stride(view.strides[0]), column_stride(view.strides[1]) {}

  void* words;
  std::int64_t row_stride;
  std::int64_t column_stride;
};

/// For `Scaled`, and for `Unscaled` with absent scales.
struct SourceArgument {
  explicit SourceArgument(const TensorView& data, const TensorView& sf = {}) : elements(data), scales(sf) {}

  MatrixArgument elements;
  ScalesArgument scales;
};

struct QuantiserArgument {
  QuantiserArgument(const TensorView& data, const TensorView& sf, float floor)
      : out(data), scales(sf), amax_floor(floor) {}

  MatrixArgument out;
  ScalesArgument scales;
  float amax_floor;
};

constexpr float amax_floor_of(Format format) { return format == e2m1 ? 6 * 0x1p-126F : 1e-4F; }

/// Kernels count rows in 32 bits.
inline int row_count(std::int64_t rows) { return static_cast<int>(rows); }

}  // namespace cukiln::quant
