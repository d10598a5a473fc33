#include <cukiln/detail/text.hpp>
#include <cukiln/tensor_map.hpp>

#include "runtime/driver/context.hpp"

namespace cukiln {
namespace {

CUtensorMapDataType tma_element_type(DType dtype) {
  // The copy engine only moves bits, so the size is all that matters.
  switch (size_of(dtype)) {
    case 1:
      return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case 2:
      return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case 4:
      return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default:
      return CU_TENSOR_MAP_DATA_TYPE_UINT64;
  }
}

}  // namespace

TensorMap make_tensor_map(const TensorView& tensor, std::initializer_list<int> box, Swizzle swizzle) {
  return make_tensor_map(tensor, box, swizzle, Promotion::bytes256);
}

TensorMap make_tensor_map(const TensorView& tensor, std::initializer_list<int> box, Swizzle swizzle,
                          Promotion promotion) {
  using detail::require;
  constexpr int kMaxTmaRank = 5;
  const int rank = tensor.rank;
  const std::int64_t element_bytes = size_of(tensor.dtype);
  require(rank >= 1 && rank <= kMaxTmaRank && static_cast<int>(box.size()) == rank,
          "a tensor map needs 1 to 5 ", "axes and a box size for each; found ", rank, " axes and ",
          box.size(), " box sizes");
  require(tensor.numel() > 0, "a tensor map needs a tensor that is not empty");
  require(reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0,
          "a tensor map needs an address on 16 bytes");
  require(tensor.strides[rank - 1] == 1, "a tensor map needs a last stride of 1; found ",
          tensor.strides[rank - 1]);

  cuuint64_t sizes[kMaxTmaRank];
  cuuint64_t stride_bytes[kMaxTmaRank];
  cuuint32_t box_sizes[kMaxTmaRank];
  const cuuint32_t element_steps[kMaxTmaRank] = {1, 1, 1, 1, 1};
  for (int inner = 0; inner < rank; ++inner) {
    const int axis = rank - 1 - inner;
    sizes[inner] = tensor.shape[axis];
    // An axis of one element has an arbitrary stride, which the driver would still check.
    stride_bytes[inner] = tensor.shape[axis] == 1 ? 16 : tensor.strides[axis] * element_bytes;
    box_sizes[inner] = box.begin()[axis];
    require(inner == 0 || stride_bytes[inner] % 16 == 0, "a tensor map needs strides on 16 bytes; axis ",
            axis, " has ", stride_bytes[inner]);
    require(box_sizes[inner] >= 1 && box_sizes[inner] <= 256, "a box size must be from 1 to 256; found ",
            box.begin()[axis]);
  }

  // Newer headers ask for more alignment than a kernel parameter needs.
  CUtensorMap encoded;
  const auto encode = [&] {
    return driver::api().cuTensorMapEncodeTiled(
        &encoded, tma_element_type(tensor.dtype), rank, tensor.data, sizes, stride_bytes + 1, box_sizes,
        element_steps, CU_TENSOR_MAP_INTERLEAVE_NONE, static_cast<CUtensorMapSwizzle>(swizzle),
        static_cast<CUtensorMapL2promotion>(promotion), CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  };
  CUresult status = encode();
  if (status == CUDA_ERROR_INVALID_CONTEXT) {
    driver::ensure_context(tensor.device < 0 ? 0 : tensor.device);
    status = encode();
  }
  driver::check(status,
                "encoding a tensor map (a box row is a multiple of 16 bytes, within the swizzle span)");
  return __builtin_bit_cast(TensorMap, encoded);
}

}  // namespace cukiln
