#include "description.hpp"

#include <nanobind/stl/string_view.h>

#include <cukiln/operation/dispatch.hpp>

#include "pytorch.hpp"

namespace cukiln::python {

using namespace kit;

namespace {

bool read_pair(nb::handle value, Pair& pair) {
  if ((!PyTuple_Check(value.ptr()) && !PyList_Check(value.ptr())) || nb::len(value) != 2) return false;
  for (int index = 0; index < 2; ++index) {
    std::int64_t size = 0;
    if (!read_integer(value[index], size) || !std::in_range<std::int32_t>(size)) return false;
    pair[index] = static_cast<std::int32_t>(size);
  }
  return true;
}

nb::object option_value(const FieldInfo& info, std::int64_t bits) {
  switch (info.type) {
    case FieldType::integer:
      return nb::int_(bits);
    case FieldType::real:
      return nb::float_(from_bits<double>(bits));
    case FieldType::flag:
      return nb::bool_(bits != 0);
    case FieldType::pair:
      return nb::make_tuple(from_bits<Pair>(bits)[0], from_bits<Pair>(bits)[1]);
    default:
      return to_text(info.text(bits));
  }
}

nb::tuple describe_call(const Operation& operation, const Values& values) {
  nb::dict options;
  for (const FieldInfo* info : operation.fields()) {
    if (info->role != FieldRole::inferred && values.has(info->index)) {
      options[info->name] = option_value(*info, values.bits(info->index));
    }
  }
  const ShapeOnlyCall shapes(operation, values);
  nb::dict tensors;
  for (const TensorInfo* info : operation.tensors()) {
    nb::list layouts;
    for (const TensorView& view : shapes.views[info->index]) {
      layouts.append(nb::make_tuple(static_cast<int>(view.dtype), to_tuple(view.shape, view.rank),
                                    to_tuple(view.strides, view.rank)));
    }
    tensors[info->name] = layouts;
  }
  return nb::make_tuple(options, tensors);
}

}  // namespace

std::int64_t read_option(const FieldInfo& info, nb::handle value) {
  switch (info.type) {
    case FieldType::integer:
      if (std::int64_t integer = 0; read_integer(value, integer)) return integer;
      break;
    case FieldType::real:
      if (double real = 0; read_real(value, real)) return to_bits(real);
      break;
    case FieldType::flag:
      if (value.ptr() == Py_True || value.ptr() == Py_False) return value.ptr() == Py_True;
      // Also 0, 1 and NumPy's bool.
      if (double real = 0; read_real(value, real) && (real == 0 || real == 1)) return real == 1;
      break;
    case FieldType::choice:
      if (std::string_view text; nb::try_cast(value, text)) return info.parse(text);
      break;
    case FieldType::dtype:
      if (DType dtype{}; read_dtype(value, dtype)) return to_bits(dtype);
      break;
    case FieldType::pair:
      if (Pair pair; read_pair(value, pair)) return to_bits(pair);
  }
  refuse(info.name, value, info.type == FieldType::pair ? "a pair of integers" : info.accepted_text());
}

nb::list describe_tensors(const Operation& operation) {
  constexpr const char* roles[] = {"input", "output", "inout"};
  nb::list described;
  for (const TensorInfo* info : operation.tensors()) {
    described.append(nb::make_tuple(info->name, roles[static_cast<int>(info->role)], info->is_list));
  }
  return described;
}

nb::list describe_options(const Operation& operation) {
  constexpr const char* types[] = {"integer", "real", "flag", "choice", "dtype", "pair"};
  nb::list described;
  for (const FieldInfo* info : operation.fields()) {
    if (info->role == FieldRole::inferred) continue;
    described.append(nb::make_tuple(info->name, types[static_cast<int>(info->type)], info->per_call));
  }
  return described;
}

nb::list describe_examples(const Operation& operation, std::int64_t count) {
  nb::list described;
  for (const std::string& example : operation.examples()) {
    Settings settings = split_settings(example);
    if (const FieldInfo* tokens = operation.leading_count())
      settings.emplace_back(tokens->name, concat(count));
    try {
      described.append(describe_call(operation, operation.usual(settings)));
    } catch (const Error&) {
      described.append(nb::none());
    }
  }
  return described;
}

}  // namespace cukiln::python
