// Child processes, and memory that they share with their parent.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <deque>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

namespace cukiln::test {

template <class State>
class Shared {
 public:
  Shared() {
    void* memory = ::mmap(nullptr, sizeof(State), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    state_ = new (memory) State{};
  }
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { ::munmap(state_, sizeof(State)); }

  State& operator*() const { return *state_; }
  State* operator->() const { return state_; }

 private:
  State* state_;
};

/// Runs `body` in a forked process, which is killed with this object or its parent.
class Child {
 public:
  explicit Child(const std::function<bool()>& body) : pid_(::fork()) {
    if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
    if (pid_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      ::_exit(body() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "a child threw: %s\n", error.what());
      ::_exit(2);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { kill(); }

  void signal(int number) const {
    if (pid_ > 0) ::kill(pid_, number);
  }
  void kill() {
    signal(SIGKILL);
    succeeded();
  }
  bool has_ended() { return reap(WNOHANG); }
  /// Waits for the end.
  bool succeeded() { return reap(0) && status_ == 0; }
  bool was_killed() const { return WIFSIGNALED(status_) && WTERMSIG(status_) == SIGKILL; }

 private:
  bool reap(int flags) {
    if (pid_ > 0 && ::waitpid(pid_, &status_, flags) == pid_) pid_ = 0;
    return pid_ == 0;
  }

  pid_t pid_;
  int status_ = -1;
};

/// False if `condition` has not come true within a minute.
inline bool eventually(const std::function<bool()>& condition) {
  auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// Starts `count` processes at one moment, and returns how many succeeded.
inline int run_together(int count, const std::function<bool(int rank)>& body) {
  Shared<std::atomic<int>> ready;
  std::deque<Child> children;
  for (int rank = 0; rank < count; ++rank) {
    children.emplace_back([&] {
      ++*ready;
      return eventually([&] { return *ready == count; }) && body(rank);
    });
  }
  int successes = 0;
  for (Child& child : children) successes += child.succeeded();
  return successes;
}

}  // namespace cukiln::test
