// What a compiler's log means.
#pragma once

#include <cukiln/binary.hpp>
#include <cukiln/error.hpp>
#include <string>
#include <string_view>

#include "runtime/compiler/unit.hpp"

namespace cukiln::compiler {

/// Where a compiler places the errors of an instantiation, as opposed to those of a source.
constexpr std::string_view instantiation_place = "__nv_name_map";

/// The error that a failed compile stands for, with the user's paths in it. `compiler` is such as
/// "NVRTC 13.0 at /lib", and `headers` is the release of the toolkit's.
Error diagnose(const Request& request, const UnitResult& result, const source::View& view,
               const std::string& compiler, int headers);

/// The same for a failed link of these sources.
Error diagnose_link(const Request& request, const std::string& log);

/// Throws nvrtc_missing if the library did not open or is too old.
void check_library(const JobResult& result, const NvrtcInstall& nvrtc);

/// Whether NVRTC's log has errors that host code causes.
bool shows_host_code(std::string log);

/// Says where headers are looked for, and how to add a folder.
std::string where_it_searched(const source::View& view);

/// The log as an entry keeps it, with no path of this machine.
std::string portable_log(const UnitResult& result, const source::View& view);

/// Adds the spills of the kernel `symbol` and of the functions that it calls.
void read_spills(std::string_view log, const std::string& symbol, KernelResources& resources);

}  // namespace cukiln::compiler
