// The files that follow from descriptions: C++ and Python functions, stubs and the reference.
#pragma once

#include <cukiln/operation/description.hpp>
#include <map>

namespace cukiln::kit {

using Family = std::vector<const Operation*>;

/// By the part of their names before the dot.
CUKILN_API std::map<std::string, Family> families_of(const std::vector<const Operation*>& operations);

/// The header `<folder>/<family>.hpp`, with the functions in `<outer namespace>::<family>`.
CUKILN_API std::string cpp_header(const Family& family, const std::string& folder, const std::string& outer);
/// A module that first loads `library`, a path from its own folder, unless that is empty.
CUKILN_API std::string python_module(const Family& family, const std::string& library = {});
CUKILN_API std::string python_stub(const Family& family);
/// In Markdown.
CUKILN_API std::string reference_page(const Family& family);

}  // namespace cukiln::kit
