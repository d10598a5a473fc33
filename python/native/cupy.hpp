#pragma once

#include <cukiln/tensor.hpp>
#include <optional>

#include "module.hpp"

namespace cukiln::python {

/// A kernel's pointer needs no shape or strides, which CuPy builds afresh for each reader.
enum class Needed { layout, address };

/// CuPy's arrays by their attributes, which takes a third of the time of their __dlpack__.
class CuPy {
 public:
  /// Null unless the program has imported it.
  static const CuPy* if_imported();

  bool is_array(nb::handle value) const { return value.type().is(array_type_); }
  /// Nothing for an array whose dtype, rank or strides a view cannot hold. If only its address is needed, and
  /// that is not null, the view is of its first element.
  std::optional<TensorView> view(nb::handle array, Needed needed) const;
  Stream current_stream(int device) const;

 private:
  explicit CuPy(const nb::module_& cupy);

  nb::object array_type_;
  nb::object current_stream_;
  /// From NumPy's dtypes to DType's numbers.
  nb::dict dtypes_;
  nb::object data_, ptr_, device_id_, dtype_, shape_, strides_;
};

}  // namespace cukiln::python
