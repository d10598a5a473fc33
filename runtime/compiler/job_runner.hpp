#pragma once

#include <condition_variable>
#include <cukiln/runtime_options.hpp>
#include <map>
#include <memory>
#include <mutex>

#include "runtime/compiler/executor.hpp"
#include "runtime/compiler/worker_pool.hpp"

namespace cukiln::compiler {

/// Runs jobs in workers or in this process, at most `jobs` at a time. Thread-safe.
class JobRunner {
 public:
  /// Starts nothing until it is used. `options` outlive it.
  explicit JobRunner(const RuntimeOptions& options) : options_(options) {}

  /// `nvrtc` may be empty for a job that does not use it. Throws timeout, worker_failed or cancelled.
  JobResult run(const NvrtcInstall& nvrtc, const Job& job, const FileServer& server = {});

  /// Ends the jobs in progress, and refuses later ones.
  void cancel();

 private:
  const RuntimeOptions& options_;
  std::mutex mutex_;
  std::condition_variable job_ended_;
  int running_ = 0;
  bool cancelled_ = false;
  /// Both by the path of NVRTC.
  std::map<std::string, WorkerPool> workers_;
  std::map<std::string, Executor> executors_;
};

}  // namespace cukiln::compiler
