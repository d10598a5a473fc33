// Memory, streams and graphs for programs and tests that have none of their own. An engine needs none of
// this.
#pragma once

#include <cstddef>
#include <cukiln/device.hpp>
#include <cukiln/export.hpp>
#include <functional>
#include <memory>
#include <vector>

namespace cukiln {

/// Uninitialised memory in the current context. Its copies and fills wait for all work in that context.
class CUKILN_API DeviceBuffer {
 public:
  DeviceBuffer() = default;
  explicit DeviceBuffer(std::size_t bytes);
  template <class T>
  explicit DeviceBuffer(const std::vector<T>& values) : DeviceBuffer(values.size() * sizeof(T)) {
    upload(values.data(), bytes_);
  }

  void* data() const { return data_.get(); }
  std::size_t size() const { return data_ ? bytes_ : 0; }

  void upload(const void* source, std::size_t bytes, std::size_t offset = 0);
  void download(void* destination, std::size_t bytes, std::size_t offset = 0) const;
  void fill(unsigned char value);

  template <class T>
  std::vector<T> to_vector() const {
    std::vector<T> values(size() / sizeof(T));
    download(values.data(), values.size() * sizeof(T));
    return values;
  }

 private:
  struct CUKILN_API Free {
    void operator()(void* address) const;
  };

  std::unique_ptr<void, Free> data_;
  std::size_t bytes_ = 0;
};

/// A non-blocking stream in the current context.
class CUKILN_API OwnedStream {
 public:
  OwnedStream();
  operator Stream() const { return stream_.get(); }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

/// The work that `enqueue` puts on a stream, captured for replay.
class CUKILN_API Graph {
 public:
  Graph(Stream stream, const std::function<void()>& enqueue);
  void launch(Stream stream) const;

 private:
  std::shared_ptr<void> executable_;
};

/// Waits for a stream, and throws if its work failed.
CUKILN_API void synchronize(Stream stream);

/// The driver's device-to-device copy, in stream order.
CUKILN_API void copy_async(void* destination, const void* source, std::size_t bytes, Stream stream);
CUKILN_API void fill_async(void* destination, unsigned char value, std::size_t bytes, Stream stream);

/// Free memory on the current GPU.
CUKILN_API std::size_t free_device_bytes();

}  // namespace cukiln
