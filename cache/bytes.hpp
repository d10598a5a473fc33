// The little-endian integers of the stored formats.
#pragma once

#include <bit>
#include <concepts>
#include <cstring>
#include <string>
#include <string_view>

namespace cukiln::cache {

static_assert(std::endian::native == std::endian::little, "CUDA runs on little-endian hosts only");

template <std::unsigned_integral Integer>
void append(std::string& bytes, Integer value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// The caller has checked that `bytes` holds an Integer at `offset`.
template <std::unsigned_integral Integer>
Integer load(std::string_view bytes, std::size_t offset = 0) {
  Integer value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace cukiln::cache
