// What the parts of the extension module share.
#pragma once

#include <nanobind/nanobind.h>

#include <cukiln/detail/text.hpp>
#include <cukiln/runtime.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "gil.hpp"

namespace cukiln::python {

namespace nb = nanobind;

void bind_runtime(nb::module_& module);
void bind_templates(nb::module_& module);
void bind_kernel(nb::module_& module);
void bind_operation(nb::module_& module);
void bind_timer(nb::module_& module);

/// The runtime that operations use, made on first need. It is never destroyed, since graphs hold its kernels.
Runtime& default_runtime();

/// Sets the exception that stands for an error.
void raise_in_python(const Error& error);

/// Throws KeyboardInterrupt after Ctrl-C. For a thread that has released the GIL.
void poll_signals();
/// Waits with the GIL released, and gives up on Ctrl-C.
template <class Result>
Result wait_for(const std::shared_future<Result>& result) {
  const Unlocked unlocked;
  while (result.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) poll_signals();
  return result.get();
}

/// Throws invalid_argument: "<name> is <value> (<its type>); expected <expected>".
[[noreturn]] void refuse(std::string_view name, nb::handle value, std::string_view expected);

/// An int, or whatever stands for one, but no bool or float.
bool read_integer(nb::handle value, std::int64_t& integer);
bool read_real(nb::handle value, double& real);
/// A name such as "bf16", or a dtype of PyTorch, NumPy or CuPy.
bool read_dtype(nb::handle value, DType& dtype);
/// A str, bytes or path object, as the file system spells it.
std::string read_path(nb::handle value, std::string_view name);
/// Throws for a lone string, which would otherwise be taken letter by letter.
std::vector<std::string> read_strings(nb::handle values, std::string_view name);

/// Logs and file names need not be UTF-8.
nb::object to_text(std::string_view bytes);
/// Takes over a result of Python's C API, or throws the error that a null stands for.
nb::object checked(PyObject* result);
/// A function of cukiln._interop, which holds the routes that need not be fast.
nb::object interop(const char* function);

}  // namespace cukiln::python
