#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace cukiln::cache {

/// redis[s]://[[user]:password@]host[:port][/database][?option=value&...]
struct RemoteAddress {
  bool tls = false;
  std::string user;
  std::string password;
  std::string host;
  unsigned port = 6379;
  unsigned database = 0;
  /// PEM files: the authorities to trust in place of the system's, and a client certificate with its key.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  /// For each command, connecting included.
  std::chrono::milliseconds timeout{1000};
  /// How long the server is left alone after a fault.
  std::chrono::milliseconds pause{30'000};
  /// How long a lease outlives its holder.
  std::chrono::milliseconds lease{5000};

  /// Throws invalid_argument. The message quotes nothing of `url`, since any part may be a misplaced
  /// password.
  static RemoteAddress parse(std::string_view url);

  /// "host:port", safe to log.
  std::string name() const;
};

}  // namespace cukiln::cache
