// Launching a user's kernel with Python's values.
#include "kernel.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <cukiln/host_tensor.hpp>
#include <cukiln/tensor_map.hpp>
#include <span>

#include "array_reader.hpp"

namespace cukiln::python {
namespace {

using namespace nb::literals;
using Kind = KernelParameter::Kind;

static_assert(std::endian::native == std::endian::little, "narrow arguments are the low bytes of a word");

Dim3 read_dim3(nb::handle value, const char* name) {
  std::int64_t sizes[3] = {1, 1, 1};
  const bool is_sequence = PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
  const std::size_t count = is_sequence ? nb::len(value) : 0;
  bool valid = is_sequence ? count >= 1 && count <= 3 : read_integer(value, sizes[0]);
  for (std::size_t axis = 0; valid && axis < count; ++axis) valid = read_integer(value[axis], sizes[axis]);
  if (!valid) refuse(name, value, "an int, or a tuple of one to three");
  return {sizes[0], sizes[1], sizes[2]};
}

nb::bytes read_bytes(nb::handle value, std::string_view name, std::string_view expected) {
  if (PyObject_CheckBuffer(value.ptr()) == 0) refuse(name, value, expected);
  return nb::steal<nb::bytes>(checked(PyBytes_FromObject(value.ptr())).release());
}

/// Turns one launch's Python values into the bytes of the kernel's parameters.
class ArgumentPacker {
 public:
  explicit ArgumentPacker(nb::handle stream) : arrays_(stream) {}

  /// The address of the value: `word`, or a copy that this packer keeps.
  const void* pack(const KernelParameter& parameter, nb::handle value, std::uint64_t& word) {
    const Kind kind = parameter.kind == Kind::other ? kind_of(parameter, value) : parameter.kind;
    if (kind == Kind::other) return pack_bytes(parameter, value);
    if (kind == Kind::narrow_real) {
      // NumPy's scalars have bytes too, but stand for their value.
      double real = 0;
      if (!read_real(value, real)) return pack_bytes(parameter, value);
      word = 0;
      host::encode(*parameter.element, real, &word);
    } else if (kind == Kind::pointer) {
      word = address_of(parameter, value);
    } else if (kind == Kind::real) {
      double real = 0;
      if (!read_real(value, real)) refuse(parameter.label, value, "a number");
      word = parameter.bytes == 4 ? std::bit_cast<std::uint32_t>(static_cast<float>(real))
                                  : std::bit_cast<std::uint64_t>(real);
    } else {
      word = integer_of(parameter, value);
    }
    return &word;
  }

  Stream stream() { return arrays_.stream(); }
  int device() const { return device_; }
  bool is_traced() const {
    return arrays_.used_torch() != nullptr && arrays_.used_torch()->tracer() != PyTorch::Tracer::none;
  }

 private:
  /// Where the kernel's name does not tell the type, the value does.
  Kind kind_of(const KernelParameter& parameter, nb::handle value) const {
    if (parameter.bytes > 8) return Kind::other;
    if (PyLong_Check(value.ptr())) return Kind::signed_integer;
    if (PyFloat_Check(value.ptr()) && (parameter.bytes == 4 || parameter.bytes == 8)) return Kind::real;
    return parameter.bytes == 8 && (value.is_none() || arrays_.is_array(value)) ? Kind::pointer : Kind::other;
  }

  const void* pack_bytes(const KernelParameter& parameter, nb::handle value) {
    const std::string expected = detail::concat(parameter.bytes, " bytes, such as a ctypes structure");
    const nb::bytes& bytes = copies_.emplace_back(read_bytes(value, parameter.label, expected));
    detail::require(bytes.size() == parameter.bytes, parameter.label, " has ", bytes.size(),
                    " bytes; expected ", parameter.bytes);
    return bytes.data();
  }

  std::uint64_t address_of(const KernelParameter& parameter, nb::handle value) {
    if (value.is_none()) return 0;
    if (PyLong_CheckExact(value.ptr())) return integer_of(parameter, value);
    const TensorView view = arrays_.read(value, parameter.label.c_str(), Needed::address);
    if (const std::optional<DType> element = parameter.element; element && view.dtype != *element) {
      const bool differs_in_sign =
          !is_floating(view.dtype) && !is_floating(*element) && size_of(view.dtype) == size_of(*element);
      detail::require(differs_in_sign, parameter.label, " has dtype ", view.dtype, "; expected ", *element);
    }
    detail::require(view.data != nullptr || view.numel() == 0, parameter.label,
                    " has a null address but is not empty");
    if (device_ < 0) device_ = view.device;
    return reinterpret_cast<std::uintptr_t>(view.data);
  }

  static std::uint64_t integer_of(const KernelParameter& parameter, nb::handle value) {
    const int bits = parameter.kind == Kind::boolean ? 1 : 8 * static_cast<int>(parameter.bytes);
    const std::uint64_t all = ~std::uint64_t{0} >> (64 - bits);
    const std::uint64_t max = parameter.kind == Kind::signed_integer ? all >> 1 : all;
    const bool is_signed = parameter.kind == Kind::signed_integer || parameter.kind == Kind::other;
    const auto min = static_cast<std::int64_t>(is_signed ? ~(all >> 1) : 0);
    if (std::int64_t integer = value.ptr() == Py_True;
        PyBool_Check(value.ptr()) || read_integer(value, integer)) {
      if (integer >= min && std::cmp_less_equal(integer, max)) return static_cast<std::uint64_t>(integer);
    } else if (std::uint64_t large = 0;
               PyIndex_Check(value.ptr()) != 0 && nb::try_cast(value, large) && large <= max) {
      return large;
    }
    refuse(parameter.label, value, detail::concat("an integer from ", min, " to ", max));
  }

  ArrayReader arrays_;
  int device_ = -1;
  std::vector<nb::bytes> copies_;
};

/// Reads one keyword into `config`, or into `stream`.
void read_launch_keyword(nb::handle key, nb::handle value, LaunchConfig& config, nb::handle& stream) {
  const auto is = [key](const char* name) { return PyUnicode_CompareWithASCIIString(key.ptr(), name) == 0; };
  if (is("stream")) {
    stream = value;
  } else if (is("shared_bytes")) {
    if (!read_integer(value, config.shared_bytes)) refuse("shared_bytes", value, "an int");
  } else if (is("cluster")) {
    if (!value.is_none()) config.cluster = read_dim3(value, "cluster");
  } else if (is("pdl") || is("cooperative")) {
    if (!PyBool_Check(value.ptr())) refuse(nb::str(key).c_str(), value, "True or False");
    (is("pdl") ? config.pdl : config.cooperative) = value.ptr() == Py_True;
  } else {
    refuse("a keyword", key, "shared_bytes, stream, cluster, pdl or cooperative");
  }
}

void launch(const LoadedKernel& self, LaunchConfig& config, nb::handle stream,
            std::span<PyObject* const> arguments) {
  const Binary& binary = self.kernel.binary();
  const std::size_t count = self.parameters.size();
  if (arguments.size() != count) {
    detail::fail(ErrorCode::signature_mismatch, binary.instantiation, " was given ", arguments.size(),
                 " arguments; expected ", count);
  }
  // Kernels with more parameters than these pay for an allocation.
  constexpr std::size_t kUsualCount = 32;
  std::uint64_t usual_words[kUsualCount];
  const void* usual_pointers[kUsualCount];
  std::vector<std::uint64_t> more_words(count > kUsualCount ? count : 0);
  std::vector<const void*> more_pointers(more_words.size());
  std::uint64_t* const words = count > kUsualCount ? more_words.data() : usual_words;
  const void** const pointers = count > kUsualCount ? more_pointers.data() : usual_pointers;

  ArgumentPacker packer(stream);
  for (std::size_t index = 0; index < count; ++index) {
    pointers[index] = packer.pack(self.parameters[index], arguments[index], words[index]);
  }
  detail::require(!packer.is_traced(), "a tracer cannot see the launch of ", binary.instantiation,
                  ", and would record its result as a constant; wrap it in a torch.library.custom_op");
  config.stream = packer.stream();
  // A launch blocks while the GPU's queue is full.
  const Unlocked unlocked;
  std::optional<DeviceScope> scope;
  if (packer.device() >= 0 && devices().size() > 1) scope.emplace(packer.device());
  self.kernel.launch_raw(config, pointers, binary.resources.parameter_bytes.data(), count);
}

/// Python calls this directly, since nanobind's handling of *arguments and defaults shows in a launch's cost.
PyObject* launch_method(PyObject* self, PyObject* const* values, Py_ssize_t count, PyObject* keywords) {
  try {
    detail::require(count >= 2, "launch was given ", count,
                    " arguments by position; expected a grid and a block first");
    LaunchConfig config{.grid = read_dim3(values[0], "grid"), .block = read_dim3(values[1], "block")};
    nb::handle stream;
    for (Py_ssize_t at = 0; keywords != nullptr && at < PyTuple_Size(keywords); ++at) {
      read_launch_keyword(PyTuple_GetItem(keywords, at), values[count + at], config, stream);
    }
    launch(nb::cast<const LoadedKernel&>(nb::handle(self)), config, stream, {values + 2, values + count});
    return nb::none().release().ptr();
  } catch (const Error& error) {
    raise_in_python(error);
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const std::exception& error) {
    raise_in_python({ErrorCode::internal, error.what()});
  }
  return nullptr;
}

void set_variable(const LoadedKernel& self, const std::string& name, nb::handle data, nb::handle stream) {
  const nb::bytes bytes = read_bytes(data, "data", "bytes on the host, such as a NumPy array");
  self.kernel.set_variable(name, bytes.data(), bytes.size(), read_stream(stream));
}

nb::bytes tensor_map(nb::handle array, const std::vector<int>& box, int swizzle_bytes) {
  detail::require(swizzle_bytes == 0 || swizzle_bytes == 32 || swizzle_bytes == 64 || swizzle_bytes == 128,
                  "swizzle_bytes is ", swizzle_bytes, "; expected 0, 32, 64 or 128");
  const auto swizzle = static_cast<Swizzle>(std::bit_width(static_cast<unsigned>(swizzle_bytes) / 32));
  ArrayReader reader{nb::none()};
  const TensorView view = reader.read(array, "array");
  const auto encode = [&](std::initializer_list<int> sizes) {
    const TensorMap map = make_tensor_map(view, sizes, swizzle);
    return nb::bytes(&map, sizeof map);
  };
  // clang-format off
  switch (box.size()) {
    case 1: return encode({box[0]});
    case 2: return encode({box[0], box[1]});
    case 3: return encode({box[0], box[1], box[2]});
    case 4: return encode({box[0], box[1], box[2], box[3]});
    case 5: return encode({box[0], box[1], box[2], box[3], box[4]});
    default: detail::fail(ErrorCode::invalid_argument, "box has ", box.size(), " sizes; expected 1 to 5");
  }
  // clang-format on
}

}  // namespace

void bind_kernel(nb::module_& module) {
  static PyMethodDef methods[] = {
      {"launch", reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(launch_method)),
       METH_FASTCALL | METH_KEYWORDS,
       "launch($self, grid, block, /, *arguments, shared_bytes=0, stream=None, cluster=None, pdl=False, "
       "cooperative=False)\n--\n\nLaunches on the arrays' current stream, or on `stream`."},
      {}};
  static PyType_Slot slots[] = {{Py_tp_methods, methods}, {}};
  nb::class_<LoadedKernel>(module, "Kernel", "A loaded kernel, usable from any thread.",
                           nb::type_slots(slots))
      .def("set_variable", set_variable, "name"_a, "data"_a, "stream"_a = nb::none())
      .def(
          "max_blocks_per_sm",
          [](const LoadedKernel& self, nb::handle block, std::int64_t shared_bytes) {
            return self.kernel.max_blocks_per_sm(
                {.block = read_dim3(block, "block"), .shared_bytes = shared_bytes});
          },
          "block"_a, "shared_bytes"_a = 0)
      .def_prop_ro("binary", [](const LoadedKernel& self) -> const Binary& { return self.kernel.binary(); });
  module.def("tensor_map", tensor_map, "array"_a, "box"_a, "swizzle_bytes"_a = 0);
}

}  // namespace cukiln::python
