// What the tests of the engram and mHC operations share.
#pragma once

#include <cmath>

#include <cukiln/testing/operations.hpp>

namespace cukiln::test {

inline void fill_with(const TensorView& view, double value) {
  host::Random::fill(view, [value] { return value; });
}

inline bool is_finite(const TensorView& view) {
  bool finite = true;
  host::for_each_row(view, [&](const char* row, std::int64_t /*number*/) {
    for (std::int64_t i = 0; i < view.shape[view.rank - 1]; ++i) {
      finite &= std::isfinite(host::decode(view.dtype, row + i * size_of(view.dtype)));
    }
  });
  return finite;
}

/// Holds an operation to its reference at each of these hidden sizes.
inline void sweep_hidden(const char* operation, const std::string& settings,
                         std::initializer_list<int> sizes) {
  for (const int hidden : sizes) {
    EXPECT_TRUE(matches_reference(HostCase(operation, detail::concat(settings, " hidden=", hidden))))
        << operation << " " << settings << " hidden=" << hidden;
  }
}

/// A case's tensors on the GPU by name, for calling the public functions.
class NamedTensors {
 public:
  NamedTensors(const char* operation, const std::string& settings)
      : inputs_(operation, settings), device_(runtime(), inputs_) {}

  TensorList list(std::string_view name) {
    return device_.call().list(inputs_.call().operation().tensor(name).index);
  }
  TensorView operator[](std::string_view name) {
    return list(name).count != 0 ? list(name)[0] : TensorView();
  }
  Workspace workspace() { return device_.call().workspace; }

  ::testing::AssertionResult are_right() const { return passes(device_.check(inputs_.expected())); }

 private:
  HostCase inputs_;
  DeviceCase device_;
};

}  // namespace cukiln::test
