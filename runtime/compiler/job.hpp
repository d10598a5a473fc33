// One run of a compiler or the linker, and its passage to and from a worker.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace cukiln::compiler {

struct Job {
  enum class Kind {
    /// Asks NVRTC for its version and architectures.
    describe,
    /// NVRTC on `inputs[0]`, which is called `name`.
    compile,
    /// The nvJitLink at `name` on the objects in `inputs`.
    link,
    /// The program and arguments in `options`, in the folder `name`, with its output going to the file `log`.
    command,
  };

  Kind kind = Kind::describe;
  /// What messages call it.
  std::string label;
  std::string name;
  std::vector<std::string> inputs;
  std::vector<std::string> options;
  std::vector<std::string> instantiations;
  /// Whether NVRTC gets its files from the FileServer and not from the disk.
  bool served = false;
  bool want_ptx = false;
};

struct JobResult {
  /// `unserved` is an NVRTC that opened its files without asking the FileServer.
  enum class Status { ok, no_library, bad_option, failed, unserved };

  Status status = Status::ok;
  /// The compiler's output, or why its library is unusable.
  std::string log;
  /// One for each instantiation.
  std::vector<std::string> symbols;
  /// A cubin, or an object to link.
  std::string product;
  /// If it was wanted, or if the cubin has variables.
  std::string ptx;
  int version = 0;
  std::vector<int> architectures;
};

struct ServedFile {
  /// The same for every path to one file; 0 where there is none.
  std::uint64_t number = 0;
  std::string bytes;
};

/// Never throws, since NVRTC is its caller.
using FileServer = std::function<ServedFile(const std::string& path)>;

using Deadline = std::chrono::steady_clock::time_point;

/// The descriptor on which a worker finds its socket.
constexpr int worker_socket = 0;
/// A worker of another protocol refuses to start.
constexpr const char* worker_protocol = "2";

// Each of these gives nothing once the other end has closed or the deadline has passed. None raises SIGPIPE.

/// The host's side: sends a job, and serves its files until its result comes.
std::optional<JobResult> delegate(int socket, const Job& job, const FileServer& server, Deadline deadline);

/// The worker's side: receives a job, and sends what `run` makes of it.
bool work(int socket, const std::function<JobResult(const Job&, const FileServer&)>& run);

}  // namespace cukiln::compiler
