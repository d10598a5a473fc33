// One case of a described operation, with inputs from its generator: what tests and benchmarks run.
// Part of cukiln::testing.
#pragma once

#include <cukiln/operation/dispatch.hpp>
#include <cukiln/testing/tensors.hpp>
#include <optional>

namespace cukiln::testing {

/// An operation's tensors in host memory.
class HostCase {
 public:
  /// Generates the inputs. The values must be ones that the operation accepts.
  HostCase(const kit::Operation& operation, const kit::Values& values, std::uint64_t seed = 42);
  /// With settings as in Operation::examples.
  HostCase(std::string_view operation, std::string_view settings, std::uint64_t seed = 42);
  HostCase(const HostCase& other);
  HostCase& operator=(const HostCase&) = delete;

  const kit::Call& call() const { return shapes_.call; }
  const TensorView& view(std::string_view tensor, std::size_t item = 0) const;
  host::Elements operator[](std::string_view tensor) const { return host::Elements(view(tensor)); }

  /// A copy in which the reference has written the results.
  HostCase expected() const;
  /// Compares the results within the operation's tolerances or bit for bit, after erasing from both
  /// what is unspecified.
  Comparison compare_with(const HostCase& reference, bool exactly = false) const;

 private:
  void allocate();

  kit::ShapeOnlyCall shapes_;
  std::vector<HostTensor> storage_;
};

/// How a DeviceCase departs from the operation's own layouts.
struct Placement {
  /// Pads every stride that the caller may choose by at least this many bytes.
  int stride_padding_bytes = 0;
  /// The tensor, by index, whose address is moved by one element.
  std::optional<int> shifted_tensor;
};

/// A HostCase's tensors on the current GPU, with guard bytes and a workspace. The HostCase must outlive it.
class DeviceCase {
 public:
  DeviceCase(Runtime& runtime, const HostCase& inputs, const Placement& placement = {});

  /// Its values can be changed, to try a tunable.
  kit::Call& call() { return shapes_.call; }
  void run(Stream stream = nullptr);
  /// Uploads the inputs again, and poisons the outputs and the workspace.
  void reset();

  /// Waits for the GPU, and returns the inputs with its results.
  HostCase results() const;
  /// Fails if anything was written outside the results and the workspace.
  Comparison check_bounds() const;
  /// `check_bounds`, and the results against `expected`.
  Comparison check(const HostCase& expected) const;

 private:
  Runtime* runtime_;
  const HostCase* inputs_;
  kit::ShapeOnlyCall shapes_;
  std::vector<std::vector<DeviceTensor>> tensors_;
  std::optional<DeviceTensor> workspace_;
};

}  // namespace cukiln::testing
