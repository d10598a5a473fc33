// What all shipped operations share. Each family has its own header under <cukiln/ops/>.
//
// An operation takes a Runtime and a stream, writes to tensors and workspace that the caller owns, and never
// allocates device memory or synchronises, so it can be captured in a graph.
#pragma once

#include <cukiln/catalogue.hpp>
#include <cukiln/runtime.hpp>
#include <cukiln/tensor.hpp>
#include <string>
#include <string_view>

namespace cukiln::ops {

/// The shipped operations, for `precompile` and `preload`.
CUKILN_API const Catalogue& catalogue();

struct Support {
  bool supported = false;
  /// Why not.
  std::string reason;
};

/// Whether an operation runs with these settings, named as in a manifest. Needs no GPU and compiles nothing.
CUKILN_API Support check_support(std::string_view operation, const Settings& settings, Target target);

/// Limits the SMs that this runtime's persistent kernels occupy; 0 lifts the limit. Results do not change.
CUKILN_API void set_sm_budget(Runtime& runtime, int sm_count);
/// The SMs that operations on this stream use.
CUKILN_API int sm_budget(Runtime& runtime, Stream stream = nullptr);

/// Whether this runtime's operations may start while the kernel before them still runs, as they do by default
/// where it pays. Results do not change.
CUKILN_API void allow_dependent_launch(Runtime& runtime, bool is_allowed);
CUKILN_API bool allows_dependent_launch(Runtime& runtime);

}  // namespace cukiln::ops
