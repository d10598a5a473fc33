#pragma once

#include <cukiln/runtime_options.hpp>

namespace cukiln {

/// Fills every unset option from the environment or with its default, and makes paths absolute so that a
/// later change of folder does not move them. Throws invalid_argument, naming the variable.
RuntimeOptions with_defaults(RuntimeOptions options);

}  // namespace cukiln
