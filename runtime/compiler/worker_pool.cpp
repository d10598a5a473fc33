#include "runtime/compiler/worker_pool.hpp"

#include <cukiln/error.hpp>

namespace cukiln::compiler {
namespace {

Error pool_cancelled() { return {ErrorCode::cancelled, "the runtime was destroyed during a compile"}; }

}  // namespace

WorkerPool::~WorkerPool() {
  cancel();
  if (retirer_.joinable()) retirer_.join();
}

void WorkerPool::cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (const Slot& slot : busy_) slot.worker.hang_up();
  for (const Slot& slot : idle_) slot.worker.hang_up();
  wake_.notify_all();
}

JobResult WorkerPool::run(const Job& job, const FileServer& server) {
  const auto slot = acquire();
  JobResult result;
  try {
    result = slot->worker.run(job, server, options_.time_limit);
  } catch (...) {
    const std::lock_guard lock(mutex_);
    busy_.erase(slot);
    if (cancelled_) throw pool_cancelled();
    throw;
  }
  release(slot);
  return result;
}

std::list<WorkerPool::Slot>::iterator WorkerPool::acquire() {
  const std::lock_guard lock(mutex_);
  if (cancelled_) throw pool_cancelled();
  while (!idle_.empty() && !idle_.back().worker.is_alive()) idle_.pop_back();
  if (idle_.empty()) {
    busy_.emplace_back(options_.program, options_.nvrtc);
  } else {
    busy_.splice(busy_.end(), idle_, std::prev(idle_.end()));
  }
  return std::prev(busy_.end());
}

void WorkerPool::release(std::list<Slot>::iterator slot) {
  const std::lock_guard lock(mutex_);
  slot->retire_at = std::chrono::steady_clock::now() + options_.idle_limit;
  idle_.splice(idle_.end(), busy_, slot);
  if (retirer_running_) return;
  if (retirer_.joinable()) retirer_.join();
  retirer_ = std::thread([this] { retire_idle_workers(); });
  retirer_running_ = true;
}

void WorkerPool::retire_idle_workers() {
  std::unique_lock lock(mutex_);
  while (!cancelled_ && !idle_.empty()) {
    const Deadline next = idle_.front().retire_at;
    if (std::chrono::steady_clock::now() >= next) {
      idle_.pop_front();
    } else {
      wake_.wait_until(lock, next);
    }
  }
  retirer_running_ = false;
}

}  // namespace cukiln::compiler
