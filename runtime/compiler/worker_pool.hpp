#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "runtime/compiler/worker.hpp"

namespace cukiln::compiler {

/// Workers that start when needed and end when idle. Thread-safe.
class WorkerPool {
 public:
  struct Options {
    NvrtcInstall nvrtc;
    std::string program;
    std::chrono::milliseconds time_limit;
    std::chrono::milliseconds idle_limit = std::chrono::seconds(10);
  };

  explicit WorkerPool(Options options) : options_(std::move(options)) {}
  /// No call of `run` may be in progress.
  ~WorkerPool();

  /// Runs a job in an idle worker or a new one; the caller limits how many run at once.
  /// Throws timeout, worker_failed or cancelled.
  JobResult run(const Job& job, const FileServer& server = {});

  /// Ends the jobs in progress and refuses later ones.
  void cancel();

 private:
  struct Slot {
    Slot(const std::string& program, const NvrtcInstall& nvrtc) : worker(program, nvrtc) {}
    Worker worker;
    Deadline retire_at;
  };

  std::list<Slot>::iterator acquire();
  void release(std::list<Slot>::iterator slot);
  void retire_idle_workers();

  const Options options_;
  std::mutex mutex_;
  std::condition_variable wake_;
  /// Longest idle first.
  std::list<Slot> idle_;
  std::list<Slot> busy_;
  std::thread retirer_;
  bool retirer_running_ = false;
  bool cancelled_ = false;
};

}  // namespace cukiln::compiler
