#include "cache/digest.hpp"

#include <llvm/ADT/StringExtras.h>
#include <xxhash.h>

#include <cstring>

#include "cache/bytes.hpp"

namespace cukiln::cache {

Digest Digest::of(std::string_view data) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(data.data(), data.size()));
  return from_raw({reinterpret_cast<const char*>(canonical.digest), size});
}

std::optional<Digest> Digest::from_hex(std::string_view hex) {
  if (hex.size() != 2 * size || hex.find_first_not_of("0123456789abcdef") != std::string_view::npos) {
    return std::nullopt;
  }
  return from_raw(llvm::fromHex(hex));
}

Digest Digest::from_raw(std::string_view raw) {
  Digest digest;
  std::memcpy(digest.bytes.data(), raw.data(), size);
  return digest;
}

std::string Digest::hex() const { return llvm::toHex(llvm::StringRef(raw()), /*LowerCase=*/true); }

Hasher& Hasher::add(std::string_view field) {
  append<std::uint64_t>(fields_, field.size());
  fields_ += field;
  return *this;
}

Hasher& Hasher::add(std::uint64_t field) {
  append<std::uint64_t>(fields_, sizeof field);
  append(fields_, field);
  return *this;
}

}  // namespace cukiln::cache
