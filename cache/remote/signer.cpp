#include "cache/remote/signer.hpp"

#include <cukiln/error.hpp>

#include "cache/remote/libraries.hpp"

namespace cukiln::cache {

std::string Signer::signature(std::string_view name, std::string_view value) const {
  const Crypto& crypto = Crypto::get();
  // No name holds a zero byte.
  std::string message = std::string(name).append(1, '\0').append(value);
  std::string signature(signature_bytes, '\0');
  if (crypto.HMAC(crypto.EVP_sha256(), secret_.data(), static_cast<int>(secret_.size()),
                  reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                  reinterpret_cast<unsigned char*>(signature.data()), nullptr) == nullptr) {
    throw Error(ErrorCode::io, "libcrypto cannot compute HMAC-SHA-256");
  }
  return signature;
}

std::string Signer::sign(std::string_view name, std::string_view value) const {
  return signature(name, value).append(value);
}

std::optional<std::string_view> Signer::verify(std::string_view name, std::string_view stored) const {
  if (stored.size() < signature_bytes) return std::nullopt;
  std::string_view value = stored.substr(signature_bytes);
  if (Crypto::get().CRYPTO_memcmp(signature(name, value).data(), stored.data(), signature_bytes) != 0) {
    return std::nullopt;
  }
  return value;
}

}  // namespace cukiln::cache
