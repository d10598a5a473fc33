#pragma once

#include <cukiln/device.hpp>

#include "runtime/driver/api.hpp"

namespace cukiln::driver {

/// The stream's context. For a default stream that is the thread's, which may be null.
CUcontext context_of(Stream stream);

/// Null for a stream of an ordinary context.
CUgreenCtx green_context_of(Stream stream);
/// The stream's context; for a green one the primary context, whose kernels it runs.
CUcontext owner_of_kernels(Stream stream);

/// Gives a thread that has no context the primary one of `device`, as the CUDA runtime API would.
void ensure_context(int device = 0);

/// Makes a stream's context current for a scope.
class StreamScope {
 public:
  explicit StreamScope(Stream stream);
  StreamScope(const StreamScope&) = delete;
  StreamScope& operator=(const StreamScope&) = delete;
  ~StreamScope();

 private:
  bool pushed_ = false;
};

}  // namespace cukiln::driver
