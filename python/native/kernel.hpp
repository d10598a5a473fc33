#pragma once

#include "module.hpp"
#include "signature.hpp"

namespace cukiln::python {

struct LoadedKernel {
  explicit LoadedKernel(Kernel loaded)
      : kernel(std::move(loaded)), parameters(parameters_of(kernel.binary())) {}

  Kernel kernel;
  std::vector<KernelParameter> parameters;
};

}  // namespace cukiln::python
