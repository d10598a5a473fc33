// One compile as NVRTC sees it, and its passage to and from a worker.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace cukiln::compiler {

struct Job {
  /// The source, then its headers. With none, the job only asks what the compiler can do.
  std::vector<std::string> names;
  std::vector<std::string> texts;
  std::vector<std::string> options;
  std::string instantiation;
  bool want_ptx = false;
};

struct JobResult {
  enum class Status { ok, no_library, bad_option, failed };

  Status status = Status::ok;
  /// The compiler's output, or why its library is unusable.
  std::string log;
  std::string symbol;
  std::string cubin;
  std::string ptx;
  int version = 0;
  std::vector<int> architectures;
};

using Deadline = std::chrono::steady_clock::time_point;

/// The descriptor on which a worker finds its socket.
constexpr int worker_socket = 0;
/// A worker of another protocol refuses to start.
constexpr const char* worker_protocol = "1";

/// Each returns false once the other end has closed or the deadline has passed. None raises SIGPIPE.
bool send_message(int socket, const Job& job, Deadline deadline);
bool send_message(int socket, const JobResult& result, Deadline deadline);
bool receive_message(int socket, Job& job, Deadline deadline);
bool receive_message(int socket, JobResult& result, Deadline deadline);

}  // namespace cukiln::compiler
