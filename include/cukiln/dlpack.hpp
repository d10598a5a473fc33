#pragma once

#include <cukiln/third_party/dlpack.h>

#include <cukiln/export.hpp>
#include <cukiln/tensor.hpp>
#include <string_view>

namespace cukiln {

/// A view of a DLPack tensor that a GPU can address; it takes no ownership. Pairs of e2m1 values count as i8
/// and UE8M0 scales as u8. Throws invalid_argument, calling the tensor `name`.
CUKILN_API TensorView from_dlpack(const DLTensor& tensor, std::string_view name = "the tensor");

/// Points at the view's shape and strides, so the view must outlive it.
CUKILN_API DLTensor to_dlpack(TensorView& view);

}  // namespace cukiln
