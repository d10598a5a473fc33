// Tensors in host memory, for CPU references and tests.
#pragma once

#include <cstdint>
#include <cukiln/export.hpp>
#include <cukiln/tensor.hpp>
#include <functional>

namespace cukiln::host {

/// The value of one stored element. A pair of e2m1 values counts as its byte.
CUKILN_API double decode(DType dtype, const void* element);
/// Stores a value, rounded to f32 first if the type is narrower. The 8-bit floats saturate, and ue8m0 rounds
/// up.
CUKILN_API void encode(DType dtype, double value, void* element);
/// The nearest value that the type holds.
CUKILN_API float round_to(DType dtype, float value);

/// Reads and writes a tensor's elements by index, whatever its dtype and strides.
class Elements {
 public:
  explicit Elements(const TensorView& view) : view_(view) {}
  explicit operator bool() const { return static_cast<bool>(view_); }

  template <class... Index>
  float get(Index... index) const {
    return static_cast<float>(decode(view_.dtype, address(index...)));
  }
  template <class... Index>
  void set(double value, Index... index) const {
    encode(view_.dtype, value, address(index...));
  }
  /// The stored element itself; T must have the dtype's size.
  template <class T, class... Index>
  T& raw(Index... index) const {
    return *static_cast<T*>(address(index...));
  }

 private:
  template <class... Index>
  void* address(Index... index) const {
    std::int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset += static_cast<std::int64_t>(index) * view_.strides[axis++]), ...);
    return static_cast<char*>(view_.data) + offset * size_of(view_.dtype);
  }

  TensorView view_;
};

/// Calls `visit(first element, row number)` for each run along the last axis, in row-major order.
CUKILN_API void for_each_row(const TensorView& view, const std::function<void(char*, std::int64_t)>& visit);

/// Copies the elements of one tensor to another of the same shape and dtype.
CUKILN_API void copy(const TensorView& source, const TensorView& destination);

/// Seeded inputs, the same on every machine.
class CUKILN_API Random {
 public:
  /// A prime.
  static constexpr std::int64_t kPeriod = 262139;

  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t bits();
  /// From `low` up to but not including `high`.
  std::int64_t integer(std::int64_t low, std::int64_t high);
  double uniform(double low = 0, double high = 1);
  double normal(double mean = 0, double deviation = 1);

  /// Draws each element. A large tensor repeats after kPeriod draws.
  static void fill(const TensorView& view, const std::function<double()>& draw);
  void fill_normal(const TensorView& view, double mean = 0, double deviation = 1);
  void fill_uniform(const TensorView& view, double low = 0, double high = 1);
  void fill_integers(const TensorView& view, std::int64_t low, std::int64_t high);

 private:
  std::uint64_t state_;
};

/// How close a result must be to its reference. The default asks for the same bits.
struct Tolerance {
  /// Each element within `absolute + relative * |reference|`.
  double relative = 0;
  double absolute = 0;
  /// In place of the above: RMS(result - reference) / RMS(reference). Each row is held within a few times
  /// that.
  double rms = 0;
  /// With `relative` or `absolute`, the share of elements that may differ at all: for codes that a last-place
  /// difference in `exp` can tip over to their neighbour.
  double inexact_share = 1;
};

}  // namespace cukiln::host
