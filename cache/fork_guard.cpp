#include "cache/fork_guard.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

namespace cukiln::cache {
namespace {

struct Unshared {
  std::mutex mutex;
  std::vector<int> descriptors;
};

Unshared& unshared();

void drop_in_child() {
  // Each number stays taken, since an object of the forking thread may yet close it.
  const int nothing = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  for (const int fd : unshared().descriptors) ::dup3(nothing, fd, O_CLOEXEC);
  ::close(nothing);
  unshared().descriptors.clear();
  unshared().mutex.unlock();
}

Unshared& unshared() {
  // Never destroyed: a Runtime in a static may use it at exit.
  static auto* const all = [] {
    auto* made = new Unshared;
    ::pthread_atfork([] { unshared().mutex.lock(); }, [] { unshared().mutex.unlock(); }, drop_in_child);
    return made;
  }();
  return *all;
}

}  // namespace

int open_unshared(const std::function<int()>& open) {
  const std::lock_guard lock(unshared().mutex);
  std::vector<int>& descriptors = unshared().descriptors;
  descriptors.reserve(descriptors.size() + 1);
  const int fd = open();
  if (fd >= 0) descriptors.push_back(fd);
  return fd;
}

void forget_unshared(int fd) {
  const std::lock_guard lock(unshared().mutex);
  std::erase(unshared().descriptors, fd);
}

}  // namespace cukiln::cache
