// The sizes that all operations of multi-head latent attention share, on host and device.
#pragma once

#include <cukiln/device/arguments.cuh>

namespace cukiln::attention::mla {

/// A token's row of the cache is its latent, which is both key and value, and may have a further key part.
constexpr int kLatent = 512, kKeyPart = 64;

}  // namespace cukiln::attention::mla
