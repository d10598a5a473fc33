#pragma once

#include <vector>

#include "cache/cache.hpp"

namespace cukiln {

/// One binary for each kernel of an entry.
std::vector<BinaryPtr> binaries_of(const cache::Found& found);

}  // namespace cukiln
