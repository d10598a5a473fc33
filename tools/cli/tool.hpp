#pragma once

#include <vector>

namespace cukiln::cli {

/// Runs the command that the words name, and returns its exit status.
int run_tool(const std::vector<const char*>& words);

}  // namespace cukiln::cli
