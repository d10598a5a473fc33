#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>

#include "runtime/compiler/job.hpp"
#include "runtime/compiler/toolkit.hpp"

namespace cukiln::compiler {

/// The worker program that belongs to this library. Throws worker_failed.
std::string find_worker();

/// One child process that runs jobs.
class Worker {
 public:
  /// Throws worker_failed.
  Worker(const std::string& program, const NvrtcInstall& nvrtc);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Throws timeout or worker_failed, and the worker is then of no further use.
  JobResult run(const Job& job, const FileServer& server, std::chrono::milliseconds time_limit);

  /// False once an idle worker has died.
  bool is_alive() const;

  /// Makes `run` throw. May be called from another thread.
  void hang_up() const;

 private:
  /// Ends the process and says how it ended.
  std::string reap();

  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace cukiln::compiler
