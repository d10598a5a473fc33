#include "runtime/task_queue.hpp"

#include <system_error>

namespace cukiln {

TaskQueue::~TaskQueue() {
  drain();
  for (std::thread& thread : finished_) thread.join();
}

bool TaskQueue::drain() {
  std::unique_lock lock(mutex_);
  const bool was_busy = !working_.empty();
  drained_.wait(lock, [&] { return working_.empty(); });
  return was_busy;
}

void TaskQueue::add(std::function<void()> task) {
  std::unique_lock lock(mutex_);
  for (std::thread& thread : finished_) thread.join();
  finished_.clear();
  if (working_.size() < max_threads_) {
    const auto slot = working_.emplace(working_.end());
    try {
      *slot = std::thread([this, slot] { work(slot); });
    } catch (const std::system_error&) {
      // The process may have no more threads, so the work falls to those it has, or to the caller.
      working_.erase(slot);
      if (working_.empty()) {
        lock.unlock();
        return task();
      }
    }
  }
  tasks_.push_back(std::move(task));
}

void TaskQueue::work(std::list<std::thread>::iterator self) {
  std::unique_lock lock(mutex_);
  while (!tasks_.empty()) {
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
    task = nullptr;
    lock.lock();
  }
  finished_.splice(finished_.end(), working_, self);
  drained_.notify_all();
}

}  // namespace cukiln
