// 128-bit digests: keys, checksums and the identity of each source file.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace cukiln::cache {

/// XXH3-128 in its canonical byte order, so `xxhsum -H2` prints the same hex.
struct Digest {
  static constexpr std::size_t size = 16;
  std::array<std::uint8_t, size> bytes{};

  static Digest of(std::string_view data);
  /// From exactly 32 lower-case hex digits.
  static std::optional<Digest> from_hex(std::string_view hex);
  /// From the first 16 bytes of `raw`, which must have them.
  static Digest from_raw(std::string_view raw);

  std::string hex() const;
  std::string_view raw() const { return {reinterpret_cast<const char*>(bytes.data()), size}; }

  // NOLINTNEXTLINE(modernize-use-nullptr): it sees a comparison with 0 that the compiler writes
  friend auto operator<=>(const Digest&, const Digest&) = default;
};

/// Hashes a sequence of fields. Each gets a length prefix, so ("ab", "c") differs from ("a", "bc").
/// It holds the fields until `finish`: give it the digest of a large file, not the file.
class Hasher {
 public:
  Hasher& add(std::string_view field);
  Hasher& add(const Digest& field) { return add(field.raw()); }
  Hasher& add(std::uint64_t field);
  Digest finish() const { return Digest::of(fields_); }

 private:
  std::string fields_;
};

}  // namespace cukiln::cache
