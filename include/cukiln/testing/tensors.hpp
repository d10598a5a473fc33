// Tensors that own their memory, and comparison, for testing kernels.
#pragma once

#include <cukiln/gpu_resources.hpp>
#include <cukiln/host_tensor.hpp>
#include <memory>
#include <string>
#include <vector>

namespace cukiln::testing {

/// Every byte starts as 0xFF, which is NaN or -1, so that an element left unwritten shows.
class HostTensor {
 public:
  /// Takes the dtype, shape and strides of `layout`.
  explicit HostTensor(const TensorView& layout);
  HostTensor(DType dtype, std::initializer_list<std::int64_t> shape) : HostTensor({nullptr, dtype, shape}) {}

  HostTensor(const HostTensor& other);
  HostTensor(HostTensor&&) noexcept = default;
  HostTensor& operator=(HostTensor other) noexcept;

  TensorView view() const { return layout_.at(bytes_.get()); }
  host::Elements elements() const { return host::Elements(view()); }

 private:
  TensorView layout_;
  std::unique_ptr<unsigned char, void (*)(void*)> bytes_;
};

/// A tensor on the current GPU between guard bytes. Like a HostTensor, it starts as 0xFF.
class DeviceTensor {
 public:
  /// `shift_bytes` moves the tensor off its 256-byte alignment.
  explicit DeviceTensor(const TensorView& layout, std::size_t shift_bytes = 0);
  DeviceTensor(DType dtype, std::initializer_list<std::int64_t> shape)
      : DeviceTensor({nullptr, dtype, shape}) {}
  explicit DeviceTensor(const HostTensor& contents);

  const TensorView& view() const { return view_; }
  void* data() const { return view_.data; }

  /// From a host tensor of the same shape and dtype, with any strides.
  void upload(const TensorView& contents);
  HostTensor download() const;
  /// Sets every byte back to 0xFF.
  void poison();
  /// Whether the bytes before and after the tensor are untouched.
  bool guards_intact() const;
  /// Whether the bytes between strided rows are untouched.
  bool gaps_intact() const;

 private:
  std::size_t start_;
  DeviceBuffer buffer_;
  TensorView view_;
};

struct Comparison {
  bool passed = true;
  /// How many elements differ, and the first that does.
  std::string message;
  double max_error = 0;
  double relative_rms = 0;

  explicit operator bool() const { return passed; }
};

/// Compares two tensors on the host. A NaN matches only a NaN.
Comparison compare(const TensorView& result, const TensorView& reference,
                   const host::Tolerance& tolerance = {});

}  // namespace cukiln::testing
