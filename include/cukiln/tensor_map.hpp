#pragma once

#include <cukiln/device/tensor_map.cuh>
#include <cukiln/export.hpp>
#include <cukiln/tensor.hpp>
#include <initializer_list>

namespace cukiln {

/// The span over which the copy engine swizzles 16-byte pieces in shared memory.
enum class Swizzle { none, bytes32, bytes64, bytes128 };

/// The aligned span that L2 fetches from memory when a load misses it.
enum class Promotion { none, bytes64, bytes128, bytes256 };

/// Describes tiles of `box` elements, given in the tensor's own axis order. The tensor has at most five axes,
/// a last stride of 1, and its address and other strides on 16 bytes. Reads outside it give zeros.
/// A kernel gives coordinates last axis first. Allocates nothing.
CUKILN_API TensorMap make_tensor_map(const TensorView& tensor, std::initializer_list<int> box,
                                     Swizzle swizzle = Swizzle::none);
/// The same with another promotion than `bytes256`.
CUKILN_API TensorMap make_tensor_map(const TensorView& tensor, std::initializer_list<int> box,
                                     Swizzle swizzle, Promotion promotion);

}  // namespace cukiln
