#pragma once

#include "tools/bench/inputs.hpp"

namespace cukiln::bench {

/// A case's tensors on the GPU, which all its back ends share. The case and the inputs must outlive it.
class CaseTensors {
 public:
  /// Throws out_of_memory, before it allocates, if they would not fit.
  /// Fills in `inputs.expected` where that is a reference back end's job.
  CaseTensors(Runtime& runtime, const Case& of, Inputs& inputs, std::size_t workspace_bytes);

  const kit::Call& call() const { return shapes_.call; }
  /// The memory that a call updates in place.
  std::vector<DeviceRange> state() const;

  /// A back end on these tensors.
  Implementation implement(const Contender& contender) const;
  /// One plain call, waited for. With a reference, it starts from fresh tensors and is then checked.
  testing::Comparison try_out(const Implementation& implementation);

 private:
  /// Writes the inputs again, and poisons the outputs and the workspace, if anything has run.
  void reset();
  void run_once(const Implementation& implementation);
  void download(const testing::HostCase& into) const;
  /// Fails on a wrong result, a changed input, or a write outside the tensors.
  testing::Comparison check(const testing::HostCase& expected) const;

  Runtime* runtime_;
  const Case* case_;
  const Inputs* inputs_;
  OwnedStream stream_;
  bool is_fresh_ = false;
  kit::ShapeOnlyCall shapes_;
  std::vector<std::vector<testing::DeviceTensor>> tensors_;
  std::optional<testing::DeviceTensor> workspace_;
};

}  // namespace cukiln::bench
