#include <dlfcn.h>
#include <gmock/gmock.h>

#include <csignal>
#include <vector>

#include "testing/rigs/scratch.hpp"

namespace cukiln::test {
namespace {

std::vector<void (*)(int)> signal_handlers() {
  std::vector<void (*)(int)> handlers;
  for (int number = 1; number < NSIG; ++number) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

TEST(LoadingTheLibraries, StartsNoThreadOpensNoCudaLibraryAndLeavesSignalsAlone) {
  const auto handlers = signal_handlers();
  ASSERT_NE(::dlopen(CUKILN_OPS_LIBRARY, RTLD_NOW), nullptr) << ::dlerror();
  EXPECT_EQ(signal_handlers(), handlers);
  EXPECT_THAT(read_file("/proc/self/status"), ::testing::HasSubstr("Threads:\t1\n"));
  const std::string mapped = read_file("/proc/self/maps");
  EXPECT_THAT(mapped, ::testing::HasSubstr("libcukiln_runtime"));
  EXPECT_THAT(mapped, ::testing::Not(::testing::ContainsRegex("lib(cuda|nvrtc|cupti|LLVM)")));
}

}  // namespace
}  // namespace cukiln::test
