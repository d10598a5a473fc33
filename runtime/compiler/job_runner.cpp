#include "runtime/compiler/job_runner.hpp"

#include <llvm/ADT/ScopeExit.h>
#include <unistd.h>

#include <atomic>
#include <cukiln/error.hpp>

namespace cukiln::compiler {
namespace {

/// The process id in the high half and its threads inside NVRTC in the low half. A child that inherits a
/// count has inherited NVRTC's locks with nobody to release them.
std::atomic<std::uint64_t> threads_in_nvrtc{0};

void enter_nvrtc() {
  const std::uint64_t self = static_cast<std::uint64_t>(::getpid()) << 32;
  std::uint64_t seen = threads_in_nvrtc.load();
  std::uint32_t count = 0;
  do {
    count = static_cast<std::uint32_t>(seen);
    if (count != 0 && seen - count != self) {
      throw Error(ErrorCode::worker_failed,
                  "this process was forked during an in-process compile, which leaves NVRTC unusable in it; "
                  "use CUKILN_COMPILER=worker");
    }
  } while (!threads_in_nvrtc.compare_exchange_weak(seen, self + count + 1));
}

JobResult run_in_process(Executor& executor, const Job& job, const FileServer& server) {
  enter_nvrtc();
  const auto leave = llvm::make_scope_exit([] { --threads_in_nvrtc; });
  return executor.run(job, server);
}

}  // namespace

JobResult JobRunner::run(const NvrtcInstall& nvrtc, const Job& job, const FileServer& server) {
  std::unique_lock lock(mutex_);
  job_ended_.wait(lock, [&] { return running_ < *options_.jobs || cancelled_; });
  if (cancelled_) throw Error(ErrorCode::cancelled, "the runtime was destroyed before a compile could start");
  Executor* executor = nullptr;
  WorkerPool* pool = nullptr;
  if (options_.compiler == CompilerMode::in_process) {
    executor = &executors_.try_emplace(nvrtc.path, nvrtc.path, nvrtc.builtins_path, false).first->second;
  } else {
    if (!workers_.contains(nvrtc.path))
      workers_.try_emplace(nvrtc.path, WorkerPool::Options{nvrtc, find_worker(), *options_.compile_timeout});
    pool = &workers_.at(nvrtc.path);
  }
  ++running_;
  lock.unlock();
  const auto leave = llvm::make_scope_exit([&] {
    lock.lock();
    --running_;
    job_ended_.notify_one();
  });
  return executor != nullptr ? run_in_process(*executor, job, server) : pool->run(job, server);
}

void JobRunner::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  job_ended_.notify_all();
  for (auto& [path, pool] : workers_) pool.cancel();
}

}  // namespace cukiln::compiler
