// The dtype, shape and strides that an operation's values imply for each of its tensors. From this one
// statement come argument checks, output allocation, benchmark inputs and the shapes that compilers trace.
#pragma once

#include <cukiln/detail/call.hpp>
#include <new>
#include <string>
#include <vector>

namespace cukiln::detail {

/// A size. When layouts are traced, it also carries its formula in the per-call sizes, in Python's syntax.
struct Extent {
  std::int64_t value;
  const char* formula;

  constexpr Extent(std::int64_t size, const char* text = nullptr) : value(size), formula(text) {}
};

CUKILN_API const char* join_formulas(Extent left, const char* sign, Extent right);

inline Extent combine(std::int64_t value, Extent left, const char* sign, Extent right) {
  const bool traced = left.formula != nullptr || right.formula != nullptr;
  return {value, traced ? join_formulas(left, sign, right) : nullptr};
}
inline Extent operator+(Extent a, Extent b) { return combine(a.value + b.value, a, "+", b); }
inline Extent operator-(Extent a, Extent b) { return combine(a.value - b.value, a, "-", b); }
inline Extent operator*(Extent a, Extent b) { return combine(a.value * b.value, a, "*", b); }
inline Extent operator/(Extent a, Extent b) { return combine(a.value / b.value, a, "//", b); }

template <class Size, class Step>
constexpr auto ceil_div(Size size, Step step) {
  return (size + (step - 1)) / step;
}
template <class Size, class Step>
constexpr auto round_up(Size size, Step step) {
  return ceil_div(size, step) * step;
}

/// The largest power of two, up to 256, that divides the address and every stride but the last, in bytes.
inline int alignment_of(const TensorView& view) {
  auto bits = reinterpret_cast<std::uintptr_t>(view.data) | 256;
  for (int axis = 0; axis + 1 < view.rank; ++axis) {
    if (view.shape[axis] > 1) bits |= static_cast<std::uintptr_t>(view.strides[axis] * size_of(view.dtype));
  }
  return 1 << __builtin_ctzl(bits);
}

struct TensorLayout {
  /// With a null address. Outputs are allocated with these strides.
  TensorView view;
  /// The length of a list.
  std::int64_t count = 1;
  /// One bit for each axis whose stride the caller may choose.
  unsigned free_axes = 0;
  /// In bytes, for the address and the strides that the caller chooses.
  int alignment = 1;

  TensorLayout& any_stride(int axis) { return free_axes |= 1U << axis, *this; }
  /// Every stride but the last is the caller's.
  TensorLayout& any_row_stride() { return free_axes |= (1U << view.rank >> 1) - 1, *this; }
  TensorLayout& any_strides() { return free_axes = (1U << view.rank) - 1, *this; }
  TensorLayout& aligned(int bytes) { return alignment = bytes, *this; }
  TensorLayout& list_of(std::int64_t length) { return count = length, *this; }
};

/// A tensor's sizes as formulas; no strides means packed.
struct TracedLayout {
  std::vector<std::string> shape;
  std::vector<std::string> strides;
};

class CUKILN_API Layouts {
 public:
  /// With `trace`, which needs a place for each tensor, formulas are recorded there.
  explicit Layouts(const Values& call_values, TracedLayout* trace = nullptr)
      : values(call_values), trace_(trace) {}

  template <class T>
  T operator[](const Field<T>& field) const {
    return values[field];
  }
  /// Read per-call sizes through this, so that shapes can be traced with them left open.
  Extent extent(const Field<std::int64_t>& field) const {
    return {values[field], trace_ != nullptr && field.info().per_call ? field.info().name : nullptr};
  }

  /// States that the tensor takes part; one that is not stated must be absent. Packed unless strides are
  /// given.
  /// Inlined, its loops unroll, which matters on the launch path.
  [[gnu::always_inline]] TensorLayout& set(const TensorField& field, DType dtype,
                                           std::initializer_list<Extent> shape,
                                           std::initializer_list<Extent> strides = {}) {
    stated_ |= 1U << field.index();
    TensorLayout& layout = *new (&layouts_[field.index()]) TensorLayout;
    TensorView& view = layout.view;
    view.dtype = dtype;
    int rank = 0;
    for (const Extent& extent : shape) view.shape[rank++] = extent.value;
    view.rank = rank;
    view.pack();
    int axis = 0;
    for (const Extent& extent : strides) view.strides[axis++] = extent.value;
    if (trace_ != nullptr) record(field, shape, strides);
    return layout;
  }

  bool has(int index) const { return (stated_ >> index & 1) != 0; }
  const TensorLayout& at(int index) const { return layouts_[index]; }

  const Values& values;

 private:
  [[gnu::cold]] void record(const TensorField& field, std::initializer_list<Extent> shape,
                            std::initializer_list<Extent> strides);

  TracedLayout* trace_;
  std::uint32_t stated_ = 0;
  // Left uninitialised, since this is on the launch path; `stated_` says which are set.
  union {
    TensorLayout layouts_[kMaxTensors];
  };
};

}  // namespace cukiln::detail
