#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/remote/stream.hpp"

namespace cukiln::cache {

/// Commands to a Redis or Valkey server, or to the node of its cluster that it names, over a pool of
/// connections made on demand. Thread-safe.
class RedisClient {
 public:
  explicit RedisClient(RemoteAddress address) : address_(std::move(address)) {}

  const RemoteAddress& address() const { return address_; }

  /// The reply as text, or nothing for nil. Arrays are not expected. Throws timeout or io, for an error reply
  /// too; no message repeats the server's words, which can echo a password.
  std::optional<std::string> call(const std::vector<std::string_view>& command);

 private:
  std::unique_ptr<ByteStream> take_idle(const RemoteAddress& node);
  void keep_idle(const RemoteAddress& node, std::unique_ptr<ByteStream> stream);
  std::unique_ptr<ByteStream> connect(const RemoteAddress& node, Deadline deadline) const;

  RemoteAddress address_;
  std::mutex mutex_;
  /// By the node's name.
  std::multimap<std::string, std::unique_ptr<ByteStream>> idle_;
  /// A forked child must not speak on its parent's connections.
  pid_t owner_ = 0;
};

}  // namespace cukiln::cache
