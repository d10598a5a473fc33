#include <cstdlib>
#include <cukiln/ops/quant.hpp>
#include <new>

#include "tests/runtime/driver/fake/fake_driver_test.hpp"

namespace {
thread_local int allocations = 0;
}

// Exported, so that the libraries' allocations come here too.
[[gnu::visibility("default")]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::visibility("default")]] void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
[[gnu::visibility("default")]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::visibility("default")]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace cukiln::test {
namespace {

using WarmCalls = FakeDriverTest;

TEST_F(WarmCalls, AllocateNothing) {
  Stream stream = stream_on(0);
  const Kernel fill = runtime.kernel(fill_kernel(), stream);
  const auto allocations_of_call = [&](std::int64_t rows) {
    const int before = allocations;
    fill.launch({.stream = stream}, out, 1.0F);
    quant::per_token_cast(runtime, stream, {fake_cuda::region(0), DType::bf16, {rows, 128}}, {},
                          {fake_cuda::region(1), DType::e4m3, {rows, 128}},
                          {fake_cuda::region(2), DType::f32, {rows, 1}});
    return allocations - before;
  };
  driver.records_launches = false;
  EXPECT_GT(allocations_of_call(3), 0) << "the cold call shows that allocations are seen";
  EXPECT_EQ(allocations_of_call(5), 0);
  driver.records_launches = true;
}

}  // namespace
}  // namespace cukiln::test
