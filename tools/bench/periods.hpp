// Inputs as the GPU gets them. A large generated tensor repeats, so one period is kept and the GPU copies the
// rest.
#pragma once

#include <cukiln/operation.hpp>

namespace cukiln::bench {

struct Periods {
  /// By tensor index and place in its list; outputs have none. A tensor that does not repeat is whole.
  std::vector<std::vector<std::vector<char>>> bytes;
  kit::Cost cost;
};

/// Of generated tensors on the host.
Periods periods_of(const kit::Call& host);

}  // namespace cukiln::bench
