#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/compiler/job.hpp"
#include "runtime/request.hpp"

namespace cukiln::compiler {

/// Where a template's files seem to lie unless they are dumped. Being absolute, it keeps the working folder
/// out of line information.
constexpr const char* virtual_root = "/cukiln";

/// Starts the line that the log holds for each macro-named include that NVRTC followed. The includer's index,
/// a space and the name in its quotes or brackets come next.
constexpr const char* macro_include_marker = "cukiln-include ";

/// The job that compiles exactly the request's files, as if they lay below `root`. Each include that the scan
/// resolved is pointed at its file, so NVRTC searches nothing but `toolkit_folders`.
Job make_job(const Request& request, const std::string& root,
             const std::vector<std::string>& toolkit_folders);

/// The files that a macro-named include may name, by spelling: those that one spelling always means.
std::map<std::string, std::size_t> files_by_spelling(const Template::Data& data);

}  // namespace cukiln::compiler
