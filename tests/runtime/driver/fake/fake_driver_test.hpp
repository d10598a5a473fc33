#pragma once

#include <cukiln/runtime.hpp>

#include <cukiln/testing/errors.hpp>
#include "testing/rigs/scratch.hpp"
#include "tests/runtime/driver/fake/fake_cuda.hpp"

namespace cukiln::test {

inline Specialization fill_kernel() {
  return Template::from_string("template <class T> __global__ void fill(T* out, T value) { *out = value; }")
      .specialize("fill", DType::f32);
}

/// Each test starts with no current context and nothing recorded.
class FakeDriverTest : public ::testing::Test {
 protected:
  FakeDriverTest() {
    cuCtxSetCurrent(nullptr);
    driver.launches.clear();
  }

  static CUstream stream_on(int device) {
    return fake_cuda::create_stream(fake_cuda::create_context(device));
  }

  fake_cuda::Driver& driver = fake_cuda::driver();
  ScratchDir cache;
  Runtime runtime{{.cache_dir = cache.path()}};
  float* const out = nullptr;
};

}  // namespace cukiln::test
