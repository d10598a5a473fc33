#pragma once

#include <cukiln/export.hpp>
#include <cukiln/runtime_options.hpp>

namespace cukiln {

/// Fills every unset option from the environment or with its default, and makes paths absolute so that a
/// later change of folder does not move them. Throws invalid_argument, naming the variable.
RuntimeOptions with_defaults(RuntimeOptions options);

/// A warning for each CUKILN_ variable that is no setting. A process gets them once.
CUKILN_API std::vector<std::string> take_unknown_variables();

}  // namespace cukiln
