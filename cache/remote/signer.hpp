#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace cukiln::cache {

/// HMAC-SHA-256 over a value and the name that it is stored under, so a value is worthless under any other.
/// Throws io without libcrypto.
class Signer {
 public:
  static constexpr std::size_t signature_bytes = 32;

  explicit Signer(std::string secret) : secret_(std::move(secret)) {}

  /// The signature, then the value.
  std::string sign(std::string_view name, std::string_view value) const;
  /// The value within `stored`, unless its signature is wrong.
  std::optional<std::string_view> verify(std::string_view name, std::string_view stored) const;

 private:
  std::string signature(std::string_view name, std::string_view value) const;

  std::string secret_;
};

}  // namespace cukiln::cache
