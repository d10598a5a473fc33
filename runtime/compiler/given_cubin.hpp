#pragma once

#include "runtime/compiler/request.hpp"

namespace cukiln::compiler {

/// The symbol of the kernel that an instantiation names in a cubin from elsewhere. Throws unknown_kernel.
std::string symbol_in_given_cubin(const Template::Data& cubin, const std::string& instantiation);

/// Throws unsupported_target unless the request's source, a cubin, runs wherever its target does.
void check_given_target(const Request& request);

}  // namespace cukiln::compiler
