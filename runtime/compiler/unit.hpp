// The compile of one source, by either compiler.
#pragma once

#include "runtime/compiler/job_runner.hpp"
#include "runtime/compiler/request.hpp"
#include "runtime/source/view.hpp"

namespace cukiln::compiler {

struct UnitResult : JobResult {
  /// What the paths in the log start with.
  std::string root;
  /// Whether the view has all that the compiler looked at.
  bool vouched = true;
};

/// Where a template's files seem to lie unless they are dumped. Being absolute, it keeps the working folder
/// out of line information.
constexpr const char* virtual_root = "/cukiln";

// Neither throws for a fault of the source: that is in the result.

UnitResult compile_with_nvrtc(JobRunner& runner, const NvrtcInstall& nvrtc, const Request& request,
                              source::View& view, const std::string& root, bool want_ptx);

UnitResult compile_with_nvcc(JobRunner& runner, const Tool& nvcc, const Request& request, source::View& view);

/// The files to include ahead of the source: cuKiln's own, then the user's. Throws compile_failed for one
/// that is missing.
std::vector<source::Spot> pre_includes(const Request& request, source::View& view);

}  // namespace cukiln::compiler
