#include "cupy.hpp"

namespace cukiln::python {
namespace {

nb::object interned(const char* name) { return checked(PyUnicode_InternFromString(name)); }

}  // namespace

const CuPy* CuPy::if_imported() {
  static const CuPy* instance = nullptr;
  if (instance == nullptr && PyDict_GetItemString(PyImport_GetModuleDict(), "cupy") != nullptr) {
    instance = new CuPy(nb::module_::import_("cupy"));
  }
  return instance;
}

CuPy::CuPy(const nb::module_& cupy)
    : array_type_(cupy.attr("ndarray")),
      current_stream_(cupy.attr("cuda").attr("get_current_stream")),
      data_(interned("data")),
      ptr_(interned("ptr")),
      device_id_(interned("device_id")),
      dtype_(interned("dtype")),
      shape_(interned("shape")),
      strides_(interned("strides")) {
  for (const char* name : {"float16", "float32", "float64", "int8", "uint8", "int16", "uint16", "int32",
                           "uint32", "int64", "uint64", "bool"}) {
    dtypes_[cupy.attr("dtype")(name)] = static_cast<int>(parse_dtype(name));
  }
}

std::optional<TensorView> CuPy::view(nb::handle array, Needed needed) const {
  const nb::handle dtype = PyDict_GetItem(dtypes_.ptr(), nb::getattr(array, dtype_).ptr());
  const nb::object memory = nb::getattr(array, data_);
  TensorView found;
  found.device = nb::cast<int>(nb::getattr(memory, device_id_));
  if (!dtype || found.device < 0) return std::nullopt;
  found.dtype = static_cast<DType>(nb::cast<int>(dtype));
  found.data = PyLong_AsVoidPtr(nb::getattr(memory, ptr_).ptr());
  found.rank = 0;
  if (needed == Needed::address && found.data != nullptr) return found;

  const nb::object shape = nb::getattr(array, shape_);
  const nb::object strides = nb::getattr(array, strides_);
  found.rank = static_cast<int>(nb::len(shape));
  if (found.rank > TensorView::kMaxRank) return std::nullopt;
  for (int axis = 0; axis < found.rank; ++axis) {
    const auto stride_bytes = nb::cast<std::int64_t>(strides[axis]);
    if (stride_bytes % size_of(found.dtype) != 0) return std::nullopt;
    found.shape[axis] = nb::cast<std::int64_t>(shape[axis]);
    found.strides[axis] = stride_bytes / size_of(found.dtype);
  }
  return found;
}

Stream CuPy::current_stream(int device) const {
  return static_cast<Stream>(PyLong_AsVoidPtr(nb::getattr(current_stream_(device), ptr_).ptr()));
}

}  // namespace cukiln::python
