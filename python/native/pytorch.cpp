#include "pytorch.hpp"

namespace cukiln::python {
namespace {

template <class... Handles>
nb::object call_directly(nb::handle function, const Handles&... arguments) {
  PyObject* const pointers[] = {arguments.ptr()..., nullptr};
  return checked(PyObject_Vectorcall(function.ptr(), pointers, sizeof...(Handles), nullptr));
}

const DLPackExchangeAPI* find_exchange_api(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* header =
      static_cast<const DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

}  // namespace

const PyTorch* PyTorch::instance_ = nullptr;

const PyTorch* PyTorch::if_imported() {
  if (instance_ != nullptr) return instance_;
  return PyDict_GetItemString(PyImport_GetModuleDict(), "torch") == nullptr ? nullptr : &import();
}

const PyTorch& PyTorch::import() {
  if (instance_ == nullptr) instance_ = new PyTorch(nb::module_::import_("torch"));
  return *instance_;
}

PyTorch::PyTorch(const nb::module_& torch)
    : tensor_type_(torch.attr("Tensor")),
      parameter_type_(torch.attr("nn").attr("Parameter")),
      is_neg_(tensor_type_.attr("is_neg")),
      data_ptr_(tensor_type_.attr("data_ptr")),
      empty_on_current_device_(interop("torch_allocator")()),
      current_device_(torch.attr("cuda").attr("current_device")),
      dtypes_(nb::cast<nb::list>(interop("torch_dtypes")())),
      is_jit_tracing_(torch.attr("_C").attr("_is_tracing")),
      dispatch_mode_count_(torch.attr("_C").attr("_len_torch_dispatch_stack")),
      dispatch_globals_(nb::module_::import_("torch.utils._python_dispatch").attr("__dict__")),
      is_grad_enabled_(torch.attr("is_grad_enabled")),
      raise_versions_(interop("version_raiser")()),
      exchange_(find_exchange_api(tensor_type_)) {}

PyTorch::Tracer PyTorch::tracer() const {
  if (call_directly(is_jit_tracing_).ptr() == Py_True) return Tracer::jit;
  // The count lacks the modes that come before the dispatcher, and the flag is not this thread's alone.
  const bool is_in_a_mode = PyDict_GetItem(dispatch_globals_.ptr(), in_mode_name_.ptr()) == Py_True ||
                            PyLong_AsLong(call_directly(dispatch_mode_count_).ptr()) != 0;
  return is_in_a_mode && interop("is_fx_tracing")().ptr() == Py_True ? Tracer::fx : Tracer::none;
}

bool PyTorch::is_grad_enabled() const { return call_directly(is_grad_enabled_).ptr() == Py_True; }

bool PyTorch::requires_grad(nb::handle tensor) const {
  return checked(PyObject_GetAttr(tensor.ptr(), requires_grad_name_.ptr())).ptr() == Py_True;
}

void PyTorch::raise_versions(nb::handle tensors) const { call_directly(raise_versions_, tensors); }

TensorView PyTorch::view(nb::handle tensor, const char* name) const {
  const nb::handle type = tensor.type();
  if (!type.is(tensor_type_) && !type.is(parameter_type_) &&
      !nb::getattr(type, "__torch_dispatch__").is(tensor_type_.attr("__torch_dispatch__"))) {
    throw NeedsDispatch(ErrorCode::invalid_argument,
                        detail::concat(name, " is a ", nb::type_name(type).c_str(),
                                       "; expected a tensor with memory of its own"));
  }
  detail::require(call_directly(is_neg_, tensor).ptr() == Py_False, name,
                  " is a lazily negated view; expected its values in memory, as resolve_neg() gives them");
  DLTensor exchanged;
  if (exchange_ == nullptr || exchange_->dltensor_from_py_object_no_sync(tensor.ptr(), &exchanged) != 0 ||
      exchanged.device.device_type != kDLCUDA) {
    // The slower route also says best what is wrong with a tensor.
    PyErr_Clear();
    return view_by_attributes(tensor, name);
  }
  return from_dlpack(exchanged, name);
}

TensorView PyTorch::view_by_attributes(nb::handle tensor, const char* name) const {
  const nb::object attributes = interop("tensor_attributes")(tensor, name);
  TensorView found = view_of_layout(attributes, name);
  found.data = PyLong_AsVoidPtr(attributes[3].ptr());
  found.device = nb::cast<int>(attributes[4]);
  return found;
}

Stream PyTorch::current_stream(int device) const {
  void* stream = nullptr;
  if (exchange_ == nullptr) {
    stream = PyLong_AsVoidPtr(interop("torch_stream")(device).ptr());
  } else if (exchange_->current_work_stream(kDLCUDA, device, &stream) != 0) {
    throw nb::python_error();
  }
  return static_cast<Stream>(stream);
}

// The exchange API has an allocator too, but its tensors ignore record_stream.
nb::object PyTorch::allocate(TensorView& layout, int device, Stream stream, bool is_current_stream) const {
  const nb::tuple shape = to_tuple(layout.shape, layout.rank);
  const nb::tuple strides = to_tuple(layout.strides, layout.rank);
  const nb::object dtype = dtypes_[static_cast<std::size_t>(layout.dtype)];
  const bool is_current =
      (devices().size() == 1 || nb::cast<int>(call_directly(current_device_)) == device) &&
      (is_current_stream || current_stream(device) == stream);
  nb::object tensor = is_current ? call_directly(empty_on_current_device_, shape, strides, dtype)
                                 : interop("torch_empty")(shape, strides, dtype, device,
                                                          reinterpret_cast<std::uintptr_t>(stream));
  layout.data = PyLong_AsVoidPtr(call_directly(data_ptr_, tensor).ptr());
  layout.device = device;
  return tensor;
}

nb::tuple to_tuple(const std::int64_t* sizes, int rank) {
  nb::object tuple = checked(PyTuple_New(rank));
  for (int axis = 0; axis < rank; ++axis) {
    PyTuple_SetItem(tuple.ptr(), axis, checked(PyLong_FromLongLong(sizes[axis])).release().ptr());
  }
  return nb::steal<nb::tuple>(tuple.release());
}

TensorView view_of_layout(nb::handle layout, const char* name) {
  TensorView view;
  const nb::object dtype = layout[0];
  if (!read_dtype(dtype, view.dtype)) {
    detail::fail(ErrorCode::invalid_argument, name, " has dtype ", nb::str(nb::handle(dtype)).c_str(),
                 "; expected f16, bf16, f32, f64, e4m3, e5m2, e2m1, ue8m0, an integer or bool");
  }
  const nb::object shape = layout[1];
  const nb::object strides = layout[2];
  view.rank = static_cast<int>(nb::len(shape));
  detail::require(view.rank <= TensorView::kMaxRank, name, " has rank ", view.rank, "; expected 0 to ",
                  TensorView::kMaxRank);
  for (int axis = 0; axis < view.rank; ++axis) {
    view.shape[axis] = nb::cast<std::int64_t>(shape[axis]);
    view.strides[axis] = nb::cast<std::int64_t>(strides[axis]);
  }
  return view;
}

}  // namespace cukiln::python
