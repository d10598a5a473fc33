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

  bool job(auto& job) const {
    return field(job.names) && field(job.texts) && field(job.options) && field(job.instantiation) &&
           field(job.want_ptx);
  }

  bool result(auto& result) const {
    return field(result.status) && field(result.log) && field(result.symbol) && field(result.cubin) &&
           field(result.ptx) && field(result.version) && field(result.architectures);
  }
};

}  // namespace

bool send_message(int socket, const Job& job, Deadline deadline) {
  return Wire<true>{socket, deadline}.job(job);
}

bool send_message(int socket, const JobResult& result, Deadline deadline) {
  return Wire<true>{socket, deadline}.result(result);
}

bool receive_message(int socket, Job& job, Deadline deadline) {
  return Wire<false>{socket, deadline}.job(job);
}

bool receive_message(int socket, JobResult& result, Deadline deadline) {
  return Wire<false>{socket, deadline}.result(result);
}

}  // namespace cukiln::compiler
