#include <llvm/Support/Errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cukiln/error.hpp>
#include <future>
#include <thread>

#include "cache/remote/stream.hpp"

namespace cukiln::cache {
namespace {

using Addresses = std::shared_ptr<addrinfo>;

Error socket_error(const char* action, int cause) {
  return {ErrorCode::io, std::string("cannot ") + action + ": " + llvm::sys::StrError(cause)};
}

/// Null when `flags` asks for a number and the host is a name.
Addresses look_up(const std::string& host, unsigned port, int flags) {
  addrinfo hints{.ai_flags = flags | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  int failure = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found);
  if (failure == 0) return {found, ::freeaddrinfo};
  if ((flags & AI_NUMERICHOST) != 0) return nullptr;
  throw Error(ErrorCode::io, std::string("cannot resolve its name: ") + ::gai_strerror(failure));
}

Addresses resolve(const RemoteAddress& address, Deadline deadline) {
  if (Addresses numeric = look_up(address.host, address.port, AI_NUMERICHOST)) return numeric;
  // getaddrinfo has no time limit, so it runs on a thread that can be left behind.
  std::packaged_task<Addresses()> task(
      [host = address.host, port = address.port] { return look_up(host, port, 0); });
  std::future<Addresses> result = task.get_future();
  std::thread(std::move(task)).detach();
  if (result.wait_until(deadline) != std::future_status::ready) {
    throw Error(ErrorCode::timeout, "its name did not resolve in time");
  }
  return result.get();
}

class TcpStream final : public ByteStream {
 public:
  explicit TcpStream(int family) : fd_(::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    if (fd_ < 0) throw socket_error("open a socket", errno);
  }
  TcpStream(const TcpStream&) = delete;
  TcpStream& operator=(const TcpStream&) = delete;
  ~TcpStream() override { ::close(fd_); }

  void connect(const addrinfo& peer, Deadline deadline) {
    int on = 1;
    ::setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (::connect(fd_, peer.ai_addr, peer.ai_addrlen) == 0) return;
    if (errno != EINPROGRESS && errno != EINTR) throw socket_error("connect", errno);
    wait_for(POLLOUT, deadline);
    int cause = 0;
    socklen_t size = sizeof cause;
    ::getsockopt(fd_, SOL_SOCKET, SO_ERROR, &cause, &size);
    if (cause != 0) throw socket_error("connect", cause);
  }

  void send(std::string_view bytes, Deadline deadline) override {
    while (!bytes.empty()) {
      ssize_t count = ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
      if (count < 0 && errno != EAGAIN && errno != EINTR) throw socket_error("send", errno);
      if (count > 0) bytes.remove_prefix(count);
      if (!bytes.empty()) wait_for(POLLOUT, deadline);
    }
  }

  std::size_t receive(std::span<char> buffer, Deadline deadline) override {
    while (true) {
      wait_for(POLLIN, deadline);
      ssize_t count = ::recv(fd_, buffer.data(), buffer.size(), 0);
      if (count > 0) return count;
      if (count == 0) throw Error(ErrorCode::io, "it closed the connection");
      if (errno != EAGAIN && errno != EINTR) throw socket_error("receive", errno);
    }
  }

 private:
  void wait_for(short events, Deadline deadline) const {
    pollfd watched{.fd = fd_, .events = events};
    while (true) {
      auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - std::chrono::steady_clock::now());
      if (left.count() <= 0) throw Error(ErrorCode::timeout, "it did not answer in time");
      if (::poll(&watched, 1, static_cast<int>(left.count())) > 0) return;
    }
  }

  int fd_;
};

}  // namespace

std::unique_ptr<ByteStream> connect_tcp(const RemoteAddress& address, Deadline deadline) {
  Addresses addresses = resolve(address, deadline);
  for (const addrinfo* peer = addresses.get();; peer = peer->ai_next) {
    try {
      auto stream = std::make_unique<TcpStream>(peer->ai_family);
      // An address that swallows packets must leave time for the next.
      auto now = std::chrono::steady_clock::now();
      stream->connect(*peer, peer->ai_next == nullptr ? deadline : now + (deadline - now) / 2);
      return stream;
    } catch (const Error&) {
      if (peer->ai_next == nullptr) throw;
    }
  }
}

}  // namespace cukiln::cache
