// Suites that run once for each operation, so that a new one gets them by being described.
#pragma once

#include <algorithm>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {

class OperationTest : public ::testing::TestWithParam<std::string> {
 protected:
  const kit::Operation& op = kit::find_operation(GetParam());

  std::vector<kit::Values> examples() const {
    std::vector<kit::Values> all;
    for (const std::string& example : op.examples()) all.push_back(op.usual(kit::split_settings(example)));
    return all;
  }

  /// The example with another token count; sizes that follow from it are derived again.
  kit::Values with_count(const std::string& example, std::int64_t count) const {
    Settings settings = kit::split_settings(example);
    settings.emplace_back(op.leading_count()->name, std::to_string(count));
    return op.usual(settings);
  }

  std::string text_of(const kit::Values& values) const {
    std::string text;
    for (const auto& [name, value] : op.settings_of(values)) text += detail::concat(name, "=", value, " ");
    return text;
  }
};

class OperationGpuTest : public OperationTest {
 protected:
  void SetUp() override {
    CUKILN_SKIP_WITHOUT_GPU();
    const ops::Support support =
        ops::check_support(op.name(), op.settings_of(op.usual()), device_of().target);
    if (!support.supported) GTEST_SKIP() << support.reason;
  }
};

/// Those of the families that `cukiln_add_operation_tests` names, or else all.
inline std::vector<std::string> tested_operations() {
  std::vector<std::string> names = ops::catalogue().operation_names();
#ifdef CUKILN_TESTED_FAMILIES
  std::erase_if(names, [](const std::string& name) {
    return std::string(" " CUKILN_TESTED_FAMILIES " ").find(" " + name.substr(0, name.find('.')) + " ") ==
           std::string::npos;
  });
#endif
  return names;
}

inline std::string operation_test_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::replace(name.begin(), name.end(), '.', '_');
  return name;
}

}  // namespace cukiln::test

#define CUKILN_FOR_EVERY_OPERATION(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(::cukiln::test::tested_operations()), \
                           ::cukiln::test::operation_test_name)
