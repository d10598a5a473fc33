#pragma once

#include <cstdint>
#include <cukiln/ops.hpp>

namespace cukiln::mhc {

struct Sizes {
  std::int64_t num_tokens = 0;
  std::int64_t mhc_mult = 4;
  std::int64_t hidden = 0;
};

/// Enough for any function here, with these sizes and up to N channels.
CUKILN_API std::size_t workspace_bytes(Runtime& runtime, Stream stream, const Sizes& sizes);

}  // namespace cukiln::mhc
