// What NVRTC's log means.
#pragma once

#include <cukiln/binary.hpp>
#include <string>
#include <string_view>

#include "runtime/compiler/job.hpp"
#include "runtime/compiler/toolkit.hpp"
#include "runtime/request.hpp"

namespace cukiln::compiler {

/// Throws the error that a job's result stands for, with the user's paths in its log. Returns for a sound
/// cubin.
void check_result(const Request& request, const JobResult& result, const std::string& root,
                  const NvrtcInstall& nvrtc);

/// Throws nvrtc_missing if the library did not open or is too old.
void check_library(const JobResult& result, const NvrtcInstall& nvrtc);

/// The log as an entry keeps it: with no path of this machine and none of cuKiln's own remarks.
std::string portable_log(const std::string& log, const std::string& root);

/// Adds the spills of the kernel `symbol` and of the functions that it calls.
void read_spills(std::string_view log, const std::string& symbol, KernelResources& resources);

}  // namespace cukiln::compiler
