// Suites that run once for each shipped operation, so that a new one gets them by being described.
#pragma once

#include <algorithm>

#include "tests/support/operations.hpp"

namespace cukiln::test {

class OperationTest : public ::testing::TestWithParam<std::string> {
 protected:
  const detail::Operation& op = detail::find_operation(GetParam());

  std::vector<detail::Values> examples() const {
    std::vector<detail::Values> all;
    for (const std::string& example : op.examples()) all.push_back(op.usual(detail::split_settings(example)));
    return all;
  }

  /// The example with another token count; sizes that follow from it are derived again.
  detail::Values with_count(const std::string& example, std::int64_t count) const {
    Settings settings = detail::split_settings(example);
    settings.emplace_back(op.leading_count()->name, std::to_string(count));
    return op.usual(settings);
  }

  std::string text_of(const detail::Values& values) const {
    std::string text;
    for (const auto& [name, value] : op.settings_of(values)) text += detail::concat(name, "=", value, " ");
    return text;
  }
};

inline std::string operation_test_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

}  // namespace cukiln::test

#define CUKILN_FOR_EVERY_OPERATION(Suite)                                                              \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::cukiln::ops::catalogue().operation_names()), \
                           ::cukiln::test::operation_test_name)
