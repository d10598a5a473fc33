#include "support/task_queue.hpp"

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
  tasks_.push_back(std::move(task));
  if (working_.size() >= max_threads_) return;
  try {
    working_.emplace_back();
    working_.back() = std::thread([this, slot = std::prev(working_.end())] { work(slot); });
  } catch (const std::exception&) {
    // The process has no more threads or memory, so the work falls to those it has, or to the caller.
    working_.remove_if([](const std::thread& thread) { return !thread.joinable(); });
    if (!working_.empty()) return;
    task = std::move(tasks_.back());
    tasks_.pop_back();
    lock.unlock();
    task();
  }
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
