#pragma once

#include <cukiln/dlpack.hpp>

#include "module.hpp"

namespace cukiln::python {

/// Thrown for a tensor that only PyTorch's dispatcher understands, such as a fake or distributed one.
struct NeedsDispatch : Error {
  using Error::Error;
};

/// PyTorch, reached through Python and DLPack alone, so that one build serves all its versions.
class PyTorch {
 public:
  /// Null unless the program has imported it.
  static const PyTorch* if_imported();
  static const PyTorch& import();

  bool is_tensor(nb::handle value) const {
    return PyType_IsSubtype(Py_TYPE(value.ptr()), reinterpret_cast<PyTypeObject*>(tensor_type_.ptr())) != 0;
  }
  TensorView view(nb::handle tensor, const char* name) const;
  Stream current_stream(int device) const;
  enum class Tracer { none, jit, fx };
  /// What records this thread's PyTorch calls, and so would miss a launch.
  Tracer tracer() const;
  bool is_grad_enabled() const;
  bool requires_grad(nb::handle tensor) const;
  /// Tells autograd that these tensors have been written.
  void raise_versions(nb::handle tensors) const;
  /// From the caching allocator, which orders reuse on `stream`. Fills in the view's address and device.
  nb::object allocate(TensorView& layout, int device, Stream stream, bool is_current_stream) const;

 private:
  explicit PyTorch(const nb::module_& torch);
  TensorView view_by_attributes(nb::handle tensor, const char* name) const;

  static const PyTorch* instance_;
  nb::object tensor_type_;
  nb::object parameter_type_;
  nb::object is_neg_;
  nb::object data_ptr_;
  nb::object empty_on_current_device_;
  nb::object current_device_;
  nb::list dtypes_;
  nb::object is_jit_tracing_;
  nb::object dispatch_mode_count_;
  nb::object dispatch_globals_;
  nb::object is_grad_enabled_;
  nb::object raise_versions_;
  nb::object in_mode_name_ = checked(PyUnicode_InternFromString("_is_in_torch_dispatch_mode"));
  nb::object requires_grad_name_ = checked(PyUnicode_InternFromString("requires_grad"));
  /// Null before PyTorch 2.10.
  const DLPackExchangeAPI* exchange_ = nullptr;
};

nb::tuple to_tuple(const std::int64_t* sizes, int rank);
/// From Python's (dtype, shape, strides), with a null address.
TensorView view_of_layout(nb::handle layout, const char* name);

}  // namespace cukiln::python
