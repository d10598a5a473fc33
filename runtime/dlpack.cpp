#include <algorithm>
#include <cukiln/detail/text.hpp>
#include <cukiln/dlpack.hpp>

namespace cukiln {
namespace {

/// In the order of DType.
constexpr DLDataType kDlpackTypes[] = {
    {kDLFloat, 32, 1},        {kDLFloat, 16, 1},      {kDLBfloat, 16, 1}, {kDLFloat, 64, 1},
    {kDLFloat8_e4m3fn, 8, 1}, {kDLFloat8_e5m2, 8, 1}, {kDLInt, 8, 1},     {kDLUInt, 8, 1},
    {kDLInt, 16, 1},          {kDLUInt, 16, 1},       {kDLInt, 32, 1},    {kDLUInt, 32, 1},
    {kDLInt, 64, 1},          {kDLUInt, 64, 1},       {kDLBool, 8, 1},    {kDLFloat4_e2m1fn, 4, 2},
    {kDLFloat8_e8m0fnu, 8, 1}};

DType dtype_from_dlpack(DLDataType type, std::string_view name) {
  const auto is = [type](DLDataType other) {
    return type.code == other.code && type.bits == other.bits && type.lanes == other.lanes;
  };
  const DLDataType* const found = std::find_if(std::begin(kDlpackTypes), std::end(kDlpackTypes), is);
  if (found != std::end(kDlpackTypes)) return static_cast<DType>(found - kDlpackTypes);
  detail::fail(ErrorCode::invalid_argument, name, " has a ", type.code == kDLComplex ? "complex " : "",
               "dtype with DLPack code ", type.code, ", ", type.bits, " bits and ", type.lanes,
               " lanes; expected f16, bf16, f32, f64, e4m3, e5m2, e2m1, ue8m0, an integer or bool");
}

}  // namespace

TensorView from_dlpack(const DLTensor& tensor, std::string_view name) {
  const int device_type = tensor.device.device_type;
  if (device_type != kDLCUDA && device_type != kDLCUDAManaged) {
    const bool on_host = device_type == kDLCPU || device_type == kDLCUDAHost;
    detail::fail(ErrorCode::invalid_argument, name, " is on ",
                 on_host ? "the CPU" : detail::concat("a device of DLPack type ", device_type),
                 "; expected a CUDA device");
  }
  detail::require(tensor.device.device_id >= 0, name, " names GPU ", tensor.device.device_id,
                  "; expected an index from 0 up");
  detail::require(tensor.ndim >= 0 && tensor.ndim <= TensorView::kMaxRank, name, " has rank ", tensor.ndim,
                  "; expected 0 to ", TensorView::kMaxRank);
  detail::require(tensor.ndim == 0 || tensor.shape != nullptr, name, " has rank ", tensor.ndim,
                  " and a null shape");
  TensorView view;
  view.data = tensor.data == nullptr ? nullptr : static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.dtype = dtype_from_dlpack(tensor.dtype, name);
  view.rank = tensor.ndim;
  view.device = tensor.device.device_id;
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = tensor.shape[axis];
    detail::require(view.shape[axis] >= 0, name, " has size ", view.shape[axis], " on axis ", axis,
                    "; expected none negative");
    if (tensor.strides != nullptr) view.strides[axis] = tensor.strides[axis];
  }
  if (tensor.strides == nullptr) view.pack();
  return view;
}

DLTensor to_dlpack(TensorView& view) {
  return {view.data,  {kDLCUDA, view.device}, view.rank, kDlpackTypes[static_cast<int>(view.dtype)],
          view.shape, view.strides,           0};
}

}  // namespace cukiln
