#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cukiln::compiler {

/// The sorted symbols of the __device__ variables with no initial value that a kernel's code can reach.
/// Empty classes, as libraries use for tags, do not count.
std::vector<std::string> variables_reached(std::string_view ptx, std::string_view kernel);

}  // namespace cukiln::compiler
