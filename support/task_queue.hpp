#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace cukiln {

/// Runs tasks in order on a few threads, which exist only while there is work. (LLVM's pool keeps its threads
/// for good.) Tasks must not throw. Thread-safe.
class TaskQueue {
 public:
  explicit TaskQueue(int max_threads) : max_threads_(max_threads) {}
  /// Waits for every task, those still queued too.
  ~TaskQueue();

  void add(std::function<void()> task);

  /// Waits for every task. Returns whether there was one.
  bool drain();

 private:
  void work(std::list<std::thread>::iterator self);

  const std::size_t max_threads_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  std::list<std::thread> working_;
  std::list<std::thread> finished_;
  std::condition_variable drained_;
};

}  // namespace cukiln
