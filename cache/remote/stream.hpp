// Byte streams to the fleet's server. No call lasts past its deadline or raises a signal. They throw timeout
// at the deadline, and io for any other fault.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string_view>

#include "cache/remote/address.hpp"

namespace cukiln::cache {

using Deadline = std::chrono::steady_clock::time_point;

class ByteStream {
 public:
  virtual ~ByteStream() = default;
  virtual void send(std::string_view bytes, Deadline deadline) = 0;
  /// Waits for at least one byte, and returns how many it got.
  virtual std::size_t receive(std::span<char> buffer, Deadline deadline) = 0;
};

std::unique_ptr<ByteStream> connect_tcp(const RemoteAddress& address, Deadline deadline);

/// Shakes hands over `wire`, and checks the server's certificate and its name.
std::unique_ptr<ByteStream> start_tls(std::unique_ptr<ByteStream> wire, const RemoteAddress& address,
                                      Deadline deadline);

}  // namespace cukiln::cache
