#include "array_reader.hpp"

namespace cukiln::python {
namespace {

Stream to_stream(nb::handle handle) { return static_cast<Stream>(PyLong_AsVoidPtr(handle.ptr())); }

}  // namespace

Stream read_stream(nb::handle stream) {
  return to_stream(PyLong_CheckExact(stream.ptr()) ? nb::borrow(stream) : interop("stream_handle")(stream));
}

bool ArrayReader::is_array(nb::handle value) const {
  return (torch_ != nullptr && torch_->is_tensor(value)) || nb::hasattr(value, "__dlpack__");
}

TensorView ArrayReader::read(nb::handle array, const char* name, Needed needed, bool is_written) {
  if (torch_ == nullptr || !torch_->is_tensor(array)) {
    const std::optional<TensorView> view = read_from_cupy(array, needed);
    return view ? *view : read_by_protocol(array, name, is_written);
  }
  const TensorView view = torch_->view(array, name);
  has_read_tensor_ = true;
  if (!stream_) {
    stream_ = torch_->current_stream(view.device);
    is_torch_stream_ = true;
  }
  return view;
}

// On any stream but CuPy's own, only the protocol orders the call after the array's producer.
std::optional<TensorView> ArrayReader::read_from_cupy(nb::handle array, Needed needed) {
  const CuPy* const cupy = CuPy::if_imported();
  if (cupy == nullptr || !cupy->is_array(array) || (stream_ && !is_cupy_stream_)) return std::nullopt;
  const std::optional<TensorView> view = cupy->view(array, needed);
  if (view && !stream_) {
    stream_ = cupy->current_stream(view->device);
    is_cupy_stream_ = true;
  }
  return view;
}

TensorView ArrayReader::read_by_protocol(nb::handle array, const char* name, bool is_written) {
  if (!is_array(array)) refuse(name, array, "a CUDA tensor, or an array with __dlpack__");
  if (!stream_) stream_ = to_stream(interop("stream_of")(array));
  // The capsule is not consumed, so its own destructor gives the array back.
  const nb::object& capsule =
      lent_.emplace_back(interop("lend")(array, name, reinterpret_cast<std::uintptr_t>(*stream_)));
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto& lent =
        *static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    detail::require(lent.version.major == DLPACK_MAJOR_VERSION, name, " exports DLPack ", lent.version.major,
                    "; expected ", DLPACK_MAJOR_VERSION);
    detail::require(
        !is_written || (lent.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0,
        name, " is read-only, or exports a copy; expected an array that can be written");
    return from_dlpack(lent.dl_tensor, name);
  }
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor") == 0) {
    refuse(detail::concat(name, ".__dlpack__()"), capsule,
           "a capsule named 'dltensor_versioned' or 'dltensor'");
  }
  return from_dlpack(
      static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"))->dl_tensor, name);
}

}  // namespace cukiln::python
