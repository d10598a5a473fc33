#include <cukiln/detail/text.hpp>
#include <cukiln/dlpack.hpp>

namespace cukiln {
namespace {

constexpr int dlpack_type(int code, int bits, int lanes = 1) { return lanes << 16 | bits << 8 | code; }

DType dtype_from_dlpack(DLDataType type, std::string_view name) {
  // clang-format off
  switch (dlpack_type(type.code, type.bits, type.lanes & 0x7FFF)) {
    case dlpack_type(kDLFloat, 16): return DType::f16;
    case dlpack_type(kDLFloat, 32): return DType::f32;
    case dlpack_type(kDLFloat, 64): return DType::f64;
    case dlpack_type(kDLBfloat, 16): return DType::bf16;
    case dlpack_type(kDLFloat8_e4m3fn, 8): return DType::e4m3;
    case dlpack_type(kDLFloat8_e5m2, 8): return DType::e5m2;
    case dlpack_type(kDLFloat4_e2m1fn, 4, 2):
    case dlpack_type(kDLInt, 8): return DType::i8;
    case dlpack_type(kDLInt, 16): return DType::i16;
    case dlpack_type(kDLInt, 32): return DType::i32;
    case dlpack_type(kDLInt, 64): return DType::i64;
    case dlpack_type(kDLFloat8_e8m0fnu, 8):
    case dlpack_type(kDLUInt, 8): return DType::u8;
    case dlpack_type(kDLUInt, 16): return DType::u16;
    case dlpack_type(kDLUInt, 32): return DType::u32;
    case dlpack_type(kDLUInt, 64): return DType::u64;
    case dlpack_type(kDLBool, 8): return DType::boolean;
    default: break;
  }
  // clang-format on
  detail::fail(ErrorCode::invalid_argument, name, " has a ", type.code == kDLComplex ? "complex " : "",
               "dtype with DLPack code ", type.code, ", ", type.bits, " bits and ", type.lanes,
               " lanes; expected f16, bf16, f32, f64, e4m3, e5m2, an integer or bool");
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

}  // namespace cukiln
