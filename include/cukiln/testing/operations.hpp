// For an operation's own GoogleTest tests.
#pragma once

#include <cukiln/ops.hpp>
#include <cukiln/testing/errors.hpp>
#include <cukiln/testing/gtest.hpp>
#include <cukiln/testing/operation_case.hpp>

namespace cukiln::test {

using testing::DeviceCase;
using testing::GpuTest;
using testing::HostCase;
using testing::passes;

/// One test's bad input must not fail the next.
inline RuntimeOptions test_options(bool portable) {
  RuntimeOptions options;
  options.portable = portable;
  options.on_fault = OnFault::log;
  return options;
}

inline RuntimeOptions batch_invariant_options() {
  RuntimeOptions options = test_options(false);
  options.batch_invariant = true;
  return options;
}

/// Shared by a program's tests, so that each kernel is loaded once.
inline Runtime& runtime() {
  static Runtime tuned(test_options(false));
  return tuned;
}

inline Runtime& portable_runtime() {
  static Runtime portable(test_options(true));
  return portable;
}

/// Runs a case on the GPU, and checks its results against the reference and its guard bytes.
inline ::testing::AssertionResult matches_reference(const HostCase& inputs, Runtime& on = runtime()) {
  DeviceCase device(on, inputs);
  device.run();
  return passes(device.check(inputs.expected()));
}

/// Checks a call of a C++ function: `invoke` gets a way to name the device tensors of the case.
template <class Invoke>
::testing::AssertionResult function_matches_reference(const HostCase& inputs, Invoke invoke) {
  DeviceCase device(runtime(), inputs);
  invoke(
      [&](const char* name) { return device.call().list(device.call().operation().tensor(name).index)[0]; });
  return passes(device.check(inputs.expected()));
}

/// Runs a case on the GPU and returns its tensors.
inline HostCase results_of(const HostCase& inputs, Runtime& on = runtime()) {
  DeviceCase device(on, inputs);
  device.run();
  EXPECT_TRUE(passes(device.check_bounds()));
  return device.results();
}

/// What running a case reports.
inline std::vector<FaultCause> faults_of(const HostCase& inputs, Runtime& on = runtime()) {
  synchronize(nullptr);
  on.take_faults();
  results_of(inputs, on);
  std::vector<FaultCause> causes;
  for (const Fault& fault : on.take_faults()) causes.push_back(fault.cause);
  return causes;
}

/// Succeeds when these settings, over the usual ones, are refused with every fragment in the message.
inline ::testing::AssertionResult refuses(std::string_view operation, std::string_view settings,
                                          std::initializer_list<std::string_view> fragments) {
  const kit::Operation& described = kit::find_operation(operation);
  return fails_with(
      [&] {
        kit::Plan(described, described.usual(kit::split_settings(settings)), described.any_target(), false);
      },
      ErrorCode::invalid_argument, fragments);
}

}  // namespace cukiln::test
