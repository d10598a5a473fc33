// GoogleTest support for kernel tests.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <cukiln/testing/tensors.hpp>

/// Reports the test as skipped without a GPU. Where CUKILN_REQUIRE_GPU is set, that is a failure instead.
#define CUKILN_SKIP_WITHOUT_GPU()                                                                    \
  do {                                                                                               \
    if (::cukiln::has_gpu()) break;                                                                  \
    if (std::getenv("CUKILN_REQUIRE_GPU") != nullptr) FAIL() << "CUKILN_REQUIRE_GPU is set: no GPU"; \
    GTEST_SKIP() << "no GPU";                                                                        \
  } while (false)

namespace cukiln::testing {

class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override { CUKILN_SKIP_WITHOUT_GPU(); }
};

/// For `EXPECT_TRUE(passes(compare(...)))`, which then prints what differs.
inline ::testing::AssertionResult passes(const Comparison& comparison) {
  return comparison.passed ? ::testing::AssertionSuccess()
                           : ::testing::AssertionFailure() << comparison.message;
}

}  // namespace cukiln::testing
