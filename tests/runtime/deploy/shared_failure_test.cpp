// One failed look-up reaches many callers, on any thread. Runs on the fake driver.
#include <atomic>
#include <functional>
#include <thread>

#include "tests/runtime/deploy/deploy_test.hpp"
#include "tests/runtime/driver/fake/fake_cuda.hpp"

namespace cukiln::test {
namespace {

using SharedFailure = DeployTest;

Error moved_from_handler(const std::function<void()>& action) {
  try {
    action();
  } catch (Error& error) {
    return std::move(error);
  }
  throw std::logic_error("nothing was thrown");
}

TEST_F(SharedFailure, EachCallerGetsAnErrorOfItsOwn) {
  const DeviceScope scope(0);
  const Specialization broken = Template::from_string("__global__ void k() { undeclared; }").specialize("k");
  const std::function<void()> calls[] = {[&] { runtime.compile(broken, hopper()); },
                                         [&] { runtime.compile(broken, hopper(), std::chrono::hours(1)); },
                                         [&] { runtime.kernel(broken); },
                                         [&] { runtime.try_kernel(broken); }};
  for (const auto& call : calls) {
    const Error first = moved_from_handler(call);
    const Error second = moved_from_handler(call);
    EXPECT_EQ(second.code(), ErrorCode::compile_failed);
    EXPECT_THAT(second.what(), HasSubstr("undeclared"));
    EXPECT_THAT(second.log(), HasSubstr("undeclared"));
    EXPECT_NE(static_cast<const void*>(first.what()), static_cast<const void*>(second.what()));
  }
  EXPECT_EQ(runtime.counters().compile_failures, 1U);
}

// Under ThreadSanitizer this always takes the order that tests/thread_sanitizer.supp is for.
TEST_F(SharedFailure, AnotherThreadMayBeTheLastToHoldTheFuture) {
  freeze(runtime);
  auto future = runtime.compile_async(add_kernel(1), hopper());
  std::atomic<bool> handled = false;
  const std::jthread holder([&handled, held = future]() mutable {
    // Relaxed, so that only the exception's own count orders the handler before this release.
    while (!handled.load(std::memory_order_relaxed)) std::this_thread::yield();
    held = {};
  });
  EXPECT_TRUE(fails_with([&] { std::exchange(future, {}).get(); }, ErrorCode::frozen, {"add<1>"}));
  handled.store(true, std::memory_order_relaxed);
}

}  // namespace
}  // namespace cukiln::test
