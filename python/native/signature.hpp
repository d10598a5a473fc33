// A kernel's parameter types, from its mangled name. A cubin gives only their sizes, and Python's 2 and 2.0
// must not reach a float as different bits.
#pragma once

#include <cukiln/binary.hpp>
#include <cukiln/dtype.hpp>
#include <optional>
#include <string>
#include <vector>

namespace cukiln::python {

struct KernelParameter {
  /// `other` is a struct, an enum, a dependent type, or any parameter of an extern "C" kernel.
  enum class Kind { pointer, signed_integer, unsigned_integer, real, narrow_real, boolean, other };

  Kind kind = Kind::other;
  std::uint32_t bytes = 0;
  /// What a pointer points to, where that is a number wider than a byte or an FP8 type; the type of a
  /// `narrow_real`.
  std::optional<DType> element;
  /// For messages, such as "argument 2 (float const*) of scale<float,128>".
  std::string label;
};

std::vector<KernelParameter> parameters_of(const Binary& binary);

}  // namespace cukiln::python
