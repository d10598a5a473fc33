#pragma once

#include <optional>
#include <vector>

#include "cupy.hpp"
#include "pytorch.hpp"

namespace cukiln::python {

/// None for the current stream of the library in use, a handle, or a stream of PyTorch or CuPy.
Stream read_stream(nb::handle stream);

/// Reads the arrays of one call, and keeps what they lend until it ends. Unless the call names a stream, it
/// runs on the current one of its first array's library and device.
class ArrayReader {
 public:
  explicit ArrayReader(nb::handle stream) {
    if (stream && !stream.is_none()) stream_ = read_stream(stream);
  }

  bool is_array(nb::handle value) const;
  TensorView read(nb::handle array, const char* name, Needed needed = Needed::layout,
                  bool is_written = false);
  /// Null unless one of its tensors has been read.
  const PyTorch* used_torch() const { return has_read_tensor_ ? torch_ : nullptr; }
  Stream stream() { return stream_ ? *stream_ : stream_.emplace(read_stream(nb::none())); }

  /// Whether `stream` is the current one of PyTorch, on the device of the first tensor.
  bool is_on_torchs_stream() const { return is_torch_stream_; }

 private:
  std::optional<TensorView> read_from_cupy(nb::handle array, Needed needed);
  TensorView read_by_protocol(nb::handle array, const char* name, bool is_written);

  const PyTorch* torch_ = PyTorch::if_imported();
  std::optional<Stream> stream_;
  bool is_cupy_stream_ = false;
  bool is_torch_stream_ = false;
  bool has_read_tensor_ = false;
  std::vector<nb::object> lent_;
};

}  // namespace cukiln::python
