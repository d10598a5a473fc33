#pragma once

#include <memory>
#include <string>

#include "runtime/compiler/job.hpp"

namespace cukiln::compiler {

/// NVRTC, opened in this process and never closed.
class NvrtcLibrary {
 public:
  /// A library that cannot be opened shows in the result of each job.
  NvrtcLibrary(const std::string& path, const std::string& builtins_path, bool may_raise_stack_limit);
  ~NvrtcLibrary();

  JobResult run(const Job& job, const FileServer& server) const;

 private:
  struct Functions;

  std::unique_ptr<Functions> nvrtc_;
  /// The version and architectures, or why there are none.
  JobResult about_;
  std::vector<std::string> own_options_;
};

}  // namespace cukiln::compiler
