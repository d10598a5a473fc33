#pragma once

#include <cstddef>
#include <cstdint>
#include <cukiln/dtype.hpp>
#include <cukiln/error.hpp>
#include <initializer_list>

namespace cukiln {

/// Memory that the caller owns, seen as a tensor. Strides count elements. A default view stands for "none".
struct TensorView {
  static constexpr int kMaxRank = 6;

  void* data = nullptr;
  DType dtype = DType::f32;
  int rank = -1;
  /// The GPU that holds it; -1 leaves that to the stream.
  int device = -1;
  std::int64_t shape[kMaxRank] = {};
  std::int64_t strides[kMaxRank] = {};

  TensorView() = default;
  /// Row-major and packed, unless strides are given.
  TensorView(const void* address, DType type, std::initializer_list<std::int64_t> sizes,
             std::initializer_list<std::int64_t> steps = {})
      : data(const_cast<void*>(address)), dtype(type), rank(static_cast<int>(sizes.size())) {
    if (rank > kMaxRank || (steps.size() != 0 && steps.size() != sizes.size())) {
      throw Error(ErrorCode::invalid_argument, "a tensor has at most 6 sizes, and as many strides or none");
    }
    for (int axis = 0; axis < rank; ++axis) shape[axis] = sizes.begin()[axis];
    pack();
    for (std::size_t axis = 0; axis < steps.size(); ++axis) strides[axis] = steps.begin()[axis];
  }

  explicit operator bool() const { return rank >= 0; }

  /// Sets row-major strides for the shape.
  void pack() {
    std::int64_t step = 1;
    for (int axis = rank - 1; axis >= 0; --axis) {
      strides[axis] = step;
      step *= shape[axis] > 0 ? shape[axis] : 1;
    }
  }

  /// The same layout at another address.
  TensorView at(const void* address) const {
    TensorView moved = *this;
    moved.data = const_cast<void*>(address);
    return moved;
  }

  std::int64_t numel() const {
    std::int64_t count = rank < 0 ? 0 : 1;
    for (int axis = 0; axis < rank; ++axis) count *= shape[axis];
    return count;
  }

  /// The bytes from the first element to the end of the last: what to allocate for this layout.
  std::size_t storage_bytes() const {
    if (numel() == 0) return 0;
    std::int64_t last = 0;
    for (int axis = 0; axis < rank; ++axis) last += (shape[axis] - 1) * strides[axis];
    return static_cast<std::size_t>(last + 1) * static_cast<std::size_t>(size_of(dtype));
  }
};

/// Several tensors, which the caller keeps.
struct TensorList {
  const TensorView* first = nullptr;
  std::int64_t count = 0;

  const TensorView* begin() const { return first; }
  const TensorView* end() const { return first + count; }
  const TensorView& operator[](std::int64_t index) const { return first[index]; }
};

/// Scratch memory on the GPU, aligned to 256 bytes. It need not be initialised.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;
};

}  // namespace cukiln
