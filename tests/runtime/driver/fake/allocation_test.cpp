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

TEST_F(WarmCalls, AreCheckedLikeTheFirst) {
  const TensorView x(fake_cuda::region(0), DType::bf16, {3, 128}),
      codes(fake_cuda::region(1), DType::e4m3, {3, 128}), scales(fake_cuda::region(2), DType::f32, {3, 1});
  Stream stream = stream_on(0);
  const auto is_refused_when_warm = [&](const TensorView& result, const quant::PerTokenCastOptions& options,
                                        const char* cause) {
    for (int call = 0; call < 2; ++call) quant::per_token_cast(runtime, stream, x, {}, codes, scales);
    return fails_with([&] { quant::per_token_cast(runtime, stream, x, options, result, scales); },
                      ErrorCode::invalid_argument, {cause});
  };
  EXPECT_TRUE(is_refused_when_warm(codes.at(x.data), {}, "shares memory"));
  EXPECT_TRUE(is_refused_when_warm(codes.at(nullptr), {}, "null address"));
  EXPECT_TRUE(is_refused_when_warm(codes.at(static_cast<char*>(codes.data) + 1), {}, "aligned"));
  EXPECT_TRUE(is_refused_when_warm({codes.data, DType::e4m3, {2, 128}}, {}, "shape"));
  EXPECT_TRUE(is_refused_when_warm(codes, {.num_per_channels = 32}, "shape"));
}

TEST_F(WarmCalls, FollowTheirRuntimeAndTheirStreamsGpu) {
  const auto cast = [](Runtime& on, Stream stream) {
    quant::per_token_cast(on, stream, {fake_cuda::region(0), DType::bf16, {3, 128}}, {},
                          {fake_cuda::region(1), DType::e4m3, {3, 128}},
                          {fake_cuda::region(2), DType::f32, {3, 1}});
  };
  std::optional<Runtime> reused;
  for (int life = 0; life < 2; ++life) {
    reused.emplace(RuntimeOptions{.cache_dir = cache.path()});
    for (const int device : {0, 1}) {
      cast(*reused, stream_on(device));
      EXPECT_EQ(driver.launches.back().device, device);
    }
    EXPECT_EQ(reused->counters().loads, 2);
  }
}

}  // namespace
}  // namespace cukiln::test
