#pragma once

#include "tools/bench/inputs.hpp"

namespace cukiln::bench {

/// A case's tensors on the GPU, which all its back ends share. The case and the inputs must outlive it.
class CaseTensors {
 public:
  /// Throws out_of_memory, before it allocates, if they would not fit.
  CaseTensors(const Case& of, const Inputs& inputs, std::size_t workspace_bytes);

  const detail::Call& call() const { return shapes_.call; }
  /// The memory that a call updates in place.
  std::vector<DeviceRange> state() const;

  /// Writes the inputs again, and poisons the outputs and the workspace.
  void reset();
  /// Waits for the GPU, and overwrites every tensor of `into`.
  void download(const detail::HostCase& into) const;
  /// Fails on a wrong result, a changed input, or a write outside the tensors.
  testing::Comparison check(const detail::HostCase& expected) const;

 private:
  const Inputs* inputs_;
  detail::ShapeOnlyCall shapes_;
  std::vector<std::vector<testing::DeviceTensor>> tensors_;
  std::optional<testing::DeviceTensor> workspace_;
};

}  // namespace cukiln::bench
