#include "runtime/compiler/worker.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <cukiln/detail/text.hpp>
#include <system_error>
#include <utility>

#include "runtime/compiler/cuda_folders.hpp"
#include "support/files.hpp"

namespace cukiln::compiler {
namespace {

/// Returns an errno. The child gets a process group of its own, so that Ctrl-C is the host's to handle.
int spawn_worker(pid_t& pid, const std::string& program, const NvrtcInstall& nvrtc, int socket) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, socket, worker_socket);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);

  sigset_t none;
  sigset_t all;
  sigemptyset(&none);
  sigfillset(&all);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setsigdefault(&attributes, &all);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const char* arguments[] = {program.c_str(), worker_protocol, nvrtc.path.c_str(),
                             nvrtc.builtins_path.c_str(), nullptr};
  const int error =
      ::posix_spawn(&pid, program.c_str(), &files, &attributes, const_cast<char**>(arguments), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

std::string find_worker() {
  const std::string own = own_folder();
  constexpr const char* worker = "libexec/cukiln/cukiln-worker";
  for (const char* up : {"/../", "/../../", "/"}) {
    std::string path = real_path(std::string(own).append(up).append(worker));
    if (!path.empty()) return path;
  }
  throw Error(ErrorCode::worker_failed,
              "the compile worker is not at " + join_path(parent_path(own), worker) +
                  "; install it with the library, or set CUKILN_COMPILER=in-process");
}

Worker::Worker(const std::string& program, const NvrtcInstall& nvrtc) {
  int ends[2];
  int error = ::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? 0 : errno;
  if (error == 0) {
    error = spawn_worker(pid_, program, nvrtc, ends[1]);
    ::close(ends[1]);
    socket_ = ends[0];
    if (error == 0) return;
    ::close(socket_);
  }
  throw Error(ErrorCode::worker_failed,
              "cannot start the compile worker " + program + ": " + std::generic_category().message(error));
}

Worker::~Worker() {
  if (pid_ != 0) reap();
  ::close(socket_);
}

JobResult Worker::run(const Job& job, const FileServer& server, std::chrono::milliseconds time_limit) {
  const Deadline deadline = std::chrono::steady_clock::now() + time_limit;
  if (std::optional<JobResult> result = delegate(socket_, job, server, deadline)) return std::move(*result);

  const bool late = std::chrono::steady_clock::now() >= deadline;
  const std::string ending = reap();
  const std::string task = job.kind == Job::Kind::describe ? "opening NVRTC" : "compiling " + job.label;
  if (late) {
    detail::fail(ErrorCode::timeout, task, " timed out after ", time_limit.count(),
                 " ms; CUKILN_COMPILE_TIMEOUT sets the limit");
  }
  throw Error(ErrorCode::worker_failed, "the compile worker " + ending + " while " + task);
}

bool Worker::is_alive() const {
  pollfd watched{.fd = socket_, .events = POLLIN};
  return ::poll(&watched, 1, 0) == 0;
}

void Worker::hang_up() const { ::shutdown(socket_, SHUT_RDWR); }

std::string Worker::reap() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  // A host that reaps its own children may have taken this one, and its id could then be another process's.
  pid_t ended = ::waitpid(pid, &status, WNOHANG);
  if (ended == 0) {
    ::kill(-pid, SIGKILL);
    do {
      ended = ::waitpid(pid, &status, 0);
    } while (ended < 0 && errno == EINTR);
  }
  if (ended < 0) return "ended";
  if (!WIFSIGNALED(status)) return "exited with status " + std::to_string(WEXITSTATUS(status));
  return detail::concat("was ended by signal ", WTERMSIG(status), " (", ::strsignal(WTERMSIG(status)), ")");
}

}  // namespace cukiln::compiler
