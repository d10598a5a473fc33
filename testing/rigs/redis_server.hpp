// Servers on a loopback port that the caller starts and owns: a real Redis, and one that answers as it is
// told.
#pragma once

#include <arpa/inet.h>
#include <llvm/Support/Program.h>
#include <sys/socket.h>

#include "cache/remote/redis_client.hpp"
#include "testing/rigs/processes.hpp"
#include "testing/rigs/scratch.hpp"

namespace cukiln::test {

/// A loopback port that stays ours while this lives. Connections to it are refused until someone listens.
class LoopbackPort {
 public:
  LoopbackPort() {
    int on = 1;
    ::setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(fd, generic, size) != 0 || ::getsockname(fd, generic, &size) != 0) {
      throw std::system_error(errno, std::generic_category(), "bind");
    }
    number = std::to_string(ntohs(address.sin_port));
  }
  LoopbackPort(const LoopbackPort&) = delete;
  LoopbackPort& operator=(const LoopbackPort&) = delete;
  ~LoopbackPort() { ::close(fd); }

  std::string address() const { return "127.0.0.1:" + number; }

  int fd = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::string number;
};

/// Replaces this process with a program; false if it cannot.
inline bool become(std::vector<std::string> command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  return ::execvp(words[0], words.data()) == 0;
}

class RedisServer {
 public:
  /// Empty when neither Redis nor Valkey is installed.
  static std::string program() {
    for (const char* name : {"redis-server", "valkey-server"}) {
      if (auto path = llvm::sys::findProgramByName(name)) return *path;
    }
    return {};
  }

  explicit RedisServer(const std::vector<std::string>& settings = {})
      : process([&] {
          std::vector<std::string> command{program(),   "--bind",    "127.0.0.1", "--port",
                                           port.number, "--save",    "",          "--dir",
                                           dir.path(),  "--logfile", "log"};
          command.insert(command.end(), settings.begin(), settings.end());
          return become(command);
        }) {
    auto ready = [&] { return read_file(dir / "log").find("Ready to accept") != std::string::npos; };
    if (!eventually([&] { return ready() || process.has_ended(); }) || !ready()) {
      throw std::runtime_error("the server did not start: " + read_file(dir / "log"));
    }
  }

  /// The time limit suits a loaded test machine; a later option overrides it.
  std::string url(const std::string& options = "") const {
    return "redis://" + port.address() + "?timeout=30&" + options;
  }

  std::optional<std::string> call(const std::vector<std::string_view>& command) const {
    return cache::RedisClient(cache::RemoteAddress::parse(url())).call(command);
  }

  ScratchDir dir;
  LoopbackPort port;
  Child process;
};

/// Gives every command the same reply, whole or a byte at a time.
class ScriptedServer {
 public:
  explicit ScriptedServer(const std::string& reply, std::chrono::milliseconds per_byte = {}) {
    ::listen(port.fd, 16);
    process_.emplace([&] {
      for (int peer = 0; (peer = ::accept(port.fd, nullptr, nullptr)) >= 0; ::close(peer)) {
        for (char command[4096]; ::recv(peer, command, sizeof command, 0) > 0 && !reply.empty();) {
          std::size_t step = per_byte.count() == 0 ? reply.size() : 1;
          for (std::size_t at = 0; at < reply.size(); at += step) {
            ::send(peer, &reply[at], step, MSG_NOSIGNAL);
            std::this_thread::sleep_for(per_byte);
          }
        }
      }
      return false;
    });
  }

  LoopbackPort port;

 private:
  std::optional<Child> process_;
};

}  // namespace cukiln::test
