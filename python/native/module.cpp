#include "module.hpp"

#include <cukiln/version.hpp>

namespace cukiln::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    raise_in_python(error);
  }
}

}  // namespace

void raise_in_python(const Error& error) {
  try {
    const nb::object raised = nb::module_::import_("cukiln._errors")
                                  .attr("from_native")(to_text(error.what()), name_of(error.code()),
                                                       to_text(error.log()), to_text(error.manifest_entry()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  }
}

void poll_signals() {
  const Relocked gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void refuse(std::string_view name, nb::handle value, std::string_view expected) {
  detail::fail(ErrorCode::invalid_argument, name, " is ", nb::str(interop("describe")(value)).c_str(),
               "; expected ", expected);
}

bool read_integer(nb::handle value, std::int64_t& integer) {
  if (value.ptr() == Py_True || value.ptr() == Py_False) return false;
  integer = PyLong_AsLongLong(value.ptr());
  if (integer != -1 || PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

bool read_real(nb::handle value, double& real) {
  real = PyFloat_AsDouble(value.ptr());
  if (real != -1 || PyErr_Occurred() == nullptr) return true;
  PyErr_Clear();
  return false;
}

bool read_dtype(nb::handle value, DType& dtype) {
  // NumPy's scalar types, such as numpy.float32, are classes.
  const nb::str spelled(value.is_type() ? nb::object(value.attr("__name__")) : nb::borrow(value));
  std::string_view name = spelled.c_str();
  if (name.starts_with("torch.")) name.remove_prefix(6);
  try {
    dtype = parse_dtype(name);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::string read_path(nb::handle value, std::string_view name) {
  PyObject* encoded = nullptr;
  if (PyUnicode_FSConverter(value.ptr(), static_cast<void*>(&encoded)) == 0) {
    PyErr_Clear();
    refuse(name, value, "a string or a path");
  }
  return nb::steal<nb::bytes>(encoded).c_str();
}

std::vector<std::string> read_strings(nb::handle values, std::string_view name) {
  if (!PyList_Check(values.ptr()) && !PyTuple_Check(values.ptr())) refuse(name, values, "a list");
  std::vector<std::string> strings;
  for (const nb::handle value : values)
    strings.push_back(read_path(value, detail::concat("an item of ", name)));
  return strings;
}

nb::object to_text(std::string_view bytes) {
  return checked(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "backslashreplace"));
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object interop(const char* function) {
  // An import lets other threads take the GIL, and they would hold it while they wait for a static's guard.
  static PyObject* module = nullptr;
  if (module == nullptr) module = nb::module_::import_("cukiln._interop").release().ptr();
  return nb::handle(module).attr(function);
}

}  // namespace cukiln::python

NB_MODULE(_native, module) {
  using namespace cukiln::python;
  // Runtimes and their kernels outlive the interpreter on purpose.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate_error);
  module.attr("version") = CUKILN_VERSION;
  bind_templates(module);
  bind_kernel(module);
  bind_runtime(module);
  bind_operation(module);
  bind_timer(module);
}
