#pragma once

#include <atomic>
#include <condition_variable>
#include <cukiln/runtime.hpp>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "runtime/compiler/nvrtc_library.hpp"
#include "runtime/compiler/toolkit.hpp"
#include "runtime/compiler/worker_pool.hpp"
#include "runtime/request.hpp"

namespace cukiln::compiler {

struct Compiled {
  cache::Entry entry;
  std::string ptx;
};

/// Turns requests into entries, at most `jobs` at a time. Thread-safe.
class Compiler {
 public:
  /// Looks for nothing and starts nothing until it is used. `options` outlive it.
  explicit Compiler(const RuntimeOptions& options) : options_(options) {}

  /// A request's entry with only the keys and inputs filled in. Opens no library. Throws nvrtc_missing.
  cache::Entry identify(const Request& request);

  Compiled compile(const Request& request, bool want_ptx);

  CompilerInfo info();

  /// Ends the compiles in progress, and refuses later ones.
  void cancel();

 private:
  const NvrtcInstall& nvrtc();
  const ToolkitHeaders& toolkit(const std::vector<std::string>& named);
  std::string source_root(const Request& request) const;
  JobResult run(const Job& job);
  JobResult run_in_process(const Job& job);

  const RuntimeOptions& options_;
  std::mutex mutex_;
  std::condition_variable job_ended_;
  int running_ = 0;
  bool cancelled_ = false;
  std::optional<NvrtcInstall> nvrtc_;
  std::optional<JobResult> about_;
  std::map<std::vector<std::string>, ToolkitHeaders> toolkits_;
  std::unique_ptr<WorkerPool> workers_;
  std::unique_ptr<NvrtcLibrary> library_;
};

}  // namespace cukiln::compiler
