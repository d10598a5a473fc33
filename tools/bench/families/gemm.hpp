// What the back ends of the FP8 products share.
#pragma once

#include "gemm/product.hpp"
#include "tools/bench/extensions.hpp"

namespace cukiln::bench {

/// A case's tensors on the GPU, with its groups read back.
struct GemmCase {
  explicit GemmCase(const kit::Call& call);

  gemm::Product product;
  std::vector<gemm::RowRun> runs;
  /// Whether each operand has a single scale.
  bool per_tensor;
};

/// The bytes of a tensor on the GPU, from its first element to its last.
std::vector<std::byte> download_bytes(const TensorView& view);

/// The address of a row of one of a Product's tensors.
inline void* row_address(const TensorView& view, std::int64_t matrix, std::int64_t row) {
  return static_cast<char*>(view.data) +
         (matrix * view.strides[0] + row * view.strides[1]) * size_of(view.dtype);
}

Implementation make_cublas_gemm(Runtime& runtime, const kit::Call& call);

}  // namespace cukiln::bench
