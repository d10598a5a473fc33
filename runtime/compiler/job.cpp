#include "runtime/compiler/job.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <type_traits>

namespace cukiln::compiler {
namespace {

/// Moves fields over a socket in one direction, each string and list after its length.
template <bool Sending>
struct Wire {
  int socket;
  Deadline deadline;

  bool bytes(const void* data, std::size_t size) const {
    char* at = static_cast<char*>(const_cast<void*>(data));
    while (size > 0) {
      const ssize_t moved = Sending ? ::send(socket, at, size, MSG_NOSIGNAL | MSG_DONTWAIT)
                                    : ::recv(socket, at, size, MSG_DONTWAIT);
      if (moved > 0) {
        at += moved;
        size -= moved;
      } else if (moved == 0 || (errno != EAGAIN && errno != EINTR) || !wait()) {
        return false;
      }
    }
    return true;
  }

  bool wait() const {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
    if (left.count() <= 0) return false;
    pollfd watched{.fd = socket, .events = Sending ? POLLOUT : POLLIN};
    ::poll(&watched, 1, static_cast<int>(std::min<std::int64_t>(left.count(), INT32_MAX)));
    return true;
  }

  template <class Field>
  bool field(Field& value) const {
    if constexpr (std::is_scalar_v<Field>) {
      return bytes(&value, sizeof value);
    } else {
      constexpr std::size_t max_length = std::size_t{1} << 30;
      std::size_t length = value.size();
      if (!field(length) || length > max_length) return false;
      if constexpr (!Sending) value.resize(length);
      if constexpr (std::is_scalar_v<typename Field::value_type>) {
        return bytes(value.data(), length * sizeof value[0]);
      } else {
        return std::all_of(value.begin(), value.end(), [&](auto& item) { return field(item); });
      }
    }
  }

  bool fields(auto&... values) const { return (field(values) && ...); }

  bool job(auto& job) const {
    return fields(job.kind, job.label, job.name, job.inputs, job.options, job.instantiations, job.served,
                  job.want_ptx);
  }

  bool result(auto& result) const {
    return fields(result.status, result.log, result.symbols, result.product, result.ptx, result.version,
                  result.architectures);
  }
};

}  // namespace

// A worker sends paths, each of which is answered with its file, and then an empty one and the result.
std::optional<JobResult> delegate(int socket, const Job& job, const FileServer& server, Deadline deadline) {
  const Wire<true> out{socket, deadline};
  const Wire<false> in{socket, deadline};
  if (!out.job(job)) return std::nullopt;
  for (std::string path; in.field(path);) {
    if (JobResult result; path.empty())
      return in.result(result) ? std::optional(std::move(result)) : std::nullopt;
    const ServedFile file = server(path);
    if (!out.field(file.number) || (file.number != 0 && !out.field(file.bytes))) break;
  }
  return std::nullopt;
}

bool work(int socket, const std::function<JobResult(const Job&, const FileServer&)>& run) {
  const Wire<true> out{socket, Deadline::max()};
  const Wire<false> in{socket, Deadline::max()};
  Job job;
  if (!in.job(job)) return false;
  const JobResult result = run(job, [&](const std::string& path) {
    ServedFile file;
    if (path.empty() || !out.field(path) || !in.field(file.number)) return ServedFile{};
    return file.number == 0 || in.field(file.bytes) ? file : ServedFile{};
  });
  const std::string end;
  return out.field(end) && out.result(result);
}

}  // namespace cukiln::compiler
