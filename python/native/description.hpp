// An operation's description in Python's values.
#pragma once

#include <cukiln/operation.hpp>

#include "module.hpp"

namespace cukiln::python {

/// The bits that stand for an option's value.
std::int64_t read_option(const kit::FieldInfo& info, nb::handle value);

/// The name, role and whether it is a list, of each tensor.
nb::list describe_tensors(const kit::Operation& operation);
/// The name, type and whether it may change from call to call, of each option.
nb::list describe_options(const kit::Operation& operation);
/// Each example at this token count: its options, and a list of (dtype index, shape, strides) for each
/// tensor. None stands for an example that cannot have the count.
nb::list describe_examples(const kit::Operation& operation, std::int64_t count);

}  // namespace cukiln::python
