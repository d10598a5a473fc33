#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/remote/stream.hpp"

namespace cukiln::cache {

/// Commands to one Redis or Valkey server over a pool of connections, made on demand. Thread-safe.
class RedisClient {
 public:
  explicit RedisClient(RemoteAddress address) : address_(std::move(address)) {}

  const RemoteAddress& address() const { return address_; }

  /// The reply as text, or nothing for nil. Arrays are not expected. Throws timeout or io, for an error reply
  /// too; no message repeats the server's words, which can echo a password.
  std::optional<std::string> call(const std::vector<std::string_view>& command);

 private:
  std::unique_ptr<ByteStream> take_idle();
  std::unique_ptr<ByteStream> connect(Deadline deadline) const;

  RemoteAddress address_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<ByteStream>> idle_;
  /// A forked child must not speak on its parent's connections.
  pid_t owner_ = 0;
};

}  // namespace cukiln::cache
