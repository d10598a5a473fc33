#pragma once

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {

inline void fill(const HostCase& inputs, std::string_view tensor, double value) {
  host::Random::fill(inputs.view(tensor), [&] { return value; });
}

/// Sets a small tensor's elements, in row-major order.
inline void assign(const HostCase& inputs, std::string_view tensor, const std::vector<double>& values) {
  ASSERT_EQ(inputs.view(tensor).numel(), std::ssize(values));
  auto next = values.begin();
  host::Random::fill(inputs.view(tensor), [&] { return *next++; });
}

/// `count` entries of an axis, from `first`.
inline TensorView slice(TensorView view, int axis, std::int64_t first, std::int64_t count = 1) {
  view.data = static_cast<char*>(view.data) + first * view.strides[axis] * size_of(view.dtype);
  view.shape[axis] = count;
  return view;
}

/// Gives `to` the tokens of `from` that start at `first`, and its gate parameters.
inline void copy_tokens(const HostCase& from, std::int64_t first, const HostCase& to) {
  for (const char* name : {"q", "k", "v", "g", "beta"}) {
    host::copy(slice(from.view(name), 1, first, to.view(name).shape[1]), to.view(name));
  }
  for (const char* name : {"A_log", "dt_bias"}) host::copy(from.view(name), to.view(name));
}

inline ::testing::AssertionResult same_bits(const TensorView& found, const TensorView& expected) {
  return passes(testing::compare(found, expected));
}

inline ::testing::AssertionResult is_within(double rms, const TensorView& found, const TensorView& expected) {
  return passes(testing::compare(found, expected, {.rms = rms}));
}

/// Its parameter is the rule.
class ForwardTest : public GpuTest, public ::testing::WithParamInterface<const char*> {
 protected:
  static HostCase make(std::string_view settings, std::uint64_t seed = 42) {
    return {detail::concat(GetParam(), ".fwd"), settings, seed};
  }

  static void expect_same_results(const HostCase& found, const HostCase& expected) {
    for (const char* name : {"out", "final_state"})
      EXPECT_TRUE(same_bits(found.view(name), expected.view(name))) << name;
  }
};

#define CUKILN_FOR_BOTH_RULES(suite)                                 \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("kda", "gdn"), \
                           [](const auto& info) { return std::string(info.param); })

}  // namespace cukiln::test
