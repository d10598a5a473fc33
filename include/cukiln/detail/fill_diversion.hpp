#pragma once

#include <cukiln/host_tensor.hpp>
#include <vector>

namespace cukiln::detail {

/// While one lives, host::Random::fill on its thread offers it each period that is drawn. Benchmarks use this
/// to repeat the period on the GPU, and never write the tensor on the host.
class CUKILN_API FillDiversion {
 public:
  FillDiversion();
  FillDiversion(const FillDiversion&) = delete;
  FillDiversion& operator=(const FillDiversion&) = delete;
  virtual ~FillDiversion();

  /// True leaves `view` unwritten.
  virtual bool take(const TensorView& view, const std::vector<char>& period) = 0;

 private:
  FillDiversion* outer_;
};

}  // namespace cukiln::detail
