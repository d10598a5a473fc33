// cukiln-worker PROTOCOL NVRTC BUILTINS: compiles the jobs that arrive on its socket, until that closes.
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <string_view>
#include <thread>

#include "runtime/compiler/executor.hpp"

int main(int argc, char** argv) {
  using namespace cukiln::compiler;
  if (argc != 4 || std::string_view(argv[1]) != worker_protocol) {
    std::fputs("cukiln-worker is started by the cuKiln library of the same release; try `cukiln --help`\n",
               stderr);
    return 2;
  }
  // The host's sockets, locks and working folder must not stay busy for as long as a worker lives.
  ::syscall(SYS_close_range, 3, ~0U, 0);
  if (::chdir("/") != 0) return 1;

  // NVRTC cannot be interrupted, so a second thread ends the process when the host has gone.
  std::thread([] {
    pollfd watched{.fd = worker_socket, .events = POLLRDHUP};
    while (::poll(&watched, 1, -1) <= 0) {
    }
    // The group is the worker's own, and holds any nvcc that it started.
    if (::getpgrp() == ::getpid()) ::kill(0, SIGKILL);
    ::_exit(0);
  }).detach();

  Executor executor(argv[2], argv[3], true);
  while (work(worker_socket,
              [&](const Job& job, const FileServer& server) { return executor.run(job, server); })) {
  }
  ::_exit(0);
}
