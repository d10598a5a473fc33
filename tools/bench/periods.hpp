// Inputs as the GPU gets them. A large generated tensor repeats, so one period is kept and the GPU copies the
// rest.
#pragma once

#include <cukiln/operation.hpp>
#include <optional>

namespace cukiln::bench {

struct Periods {
  /// By tensor index and place in its list; outputs have none. A tensor that does not repeat is whole.
  std::vector<std::vector<std::vector<char>>> bytes;
  kit::Cost cost;
};

/// Of generated tensors on the host.
Periods periods_of(const kit::Call& host);

/// The same, without writing large tensors out, which takes longer than timing them. Nothing if the generator
/// comes back to one that it has filled.
std::optional<Periods> generate_periods(const kit::Operation& operation, const kit::Values& values,
                                        std::uint64_t seed);

}  // namespace cukiln::bench
