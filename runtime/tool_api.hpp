// What the library exports for the `cukiln` command alone. This header is not installed and may change.
#pragma once

#include <cukiln/runtime.hpp>

#include "cache/entry.hpp"

namespace cukiln::detail {

/// The entry that a compile would store, with only its keys and inputs filled in. Throws nvrtc_missing.
CUKILN_API cache::Entry identify(Runtime& runtime, const Specialization& specialization, Target target);

/// The key that bundles index by. Needs no NVRTC.
CUKILN_API cache::Digest request_key(const Runtime& runtime, const Specialization& specialization,
                                     Target target);

}  // namespace cukiln::detail
