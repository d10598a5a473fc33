#pragma once

#include <mutex>
#include <optional>

#include "runtime/compiler/nvrtc_library.hpp"

namespace cukiln::compiler {

/// Runs jobs in this process, be it a worker or the host. It opens each library on first need. Thread-safe.
class Executor {
 public:
  Executor(std::string nvrtc_path, std::string builtins_path, bool may_raise_stack_limit)
      : nvrtc_path_(std::move(nvrtc_path)),
        builtins_path_(std::move(builtins_path)),
        may_raise_stack_limit_(may_raise_stack_limit) {}

  JobResult run(const Job& job, const FileServer& server);

 private:
  std::string nvrtc_path_;
  std::string builtins_path_;
  bool may_raise_stack_limit_;
  std::once_flag opened_;
  std::optional<NvrtcLibrary> nvrtc_;
};

}  // namespace cukiln::compiler
