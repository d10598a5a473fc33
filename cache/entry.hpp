// What the cache keeps for one kernel, and its stored form. docs/cache.md describes the format.
#pragma once

#include <cstdint>
#include <cukiln/binary.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "cache/digest.hpp"

namespace cukiln::cache {

/// The source or one header.
struct Part {
  std::string name;
  Digest digest;

  friend bool operator==(const Part&, const Part&) = default;
};

/// All that enters the keys, kept so that an entry can be shown and a miss explained.
struct Inputs {
  std::string instantiation;
  std::string target;
  /// The exact build, in words: "NVRTC 13.0 (build 1f3a...)".
  std::string compiler;
  /// The version of the toolkit's headers; empty when the source uses none.
  std::string toolkit;
  /// Defines as "-DNAME=VALUE", then the other options, in order.
  std::vector<std::string> options;
  /// The source, whose name is not in the keys, then each header that it can reach.
  std::vector<Part> parts;

  friend bool operator==(const Inputs&, const Inputs&) = default;
};

struct Entry {
  /// The artifact key.
  Digest key;
  Digest request_key;
  Inputs inputs;
  std::string symbol;
  KernelResources resources;
  /// The compiler's version as a number, such as 13000.
  int cuda_version = 0;
  /// The JSON object that asks for this kernel in a manifest; may be empty, and is not in the keys.
  std::string manifest_entry;
  std::string log;
  std::string cubin;
};

constexpr std::uint32_t entry_format = 1;
constexpr std::size_t max_entry_bytes = std::size_t{256} << 20;

/// Throws limit_exceeded past max_entry_bytes.
std::string encode(const Entry& entry);

enum class Verdict { good, damaged, newer_format };

/// Checks stored bytes. `entry` means something only when they are good.
Verdict decode(std::string_view bytes, Entry& entry);

/// Fills in the fields that the first bytes of an entry hold, with no checksum: for listings, never for
/// loading. The keys, target, compiler and instantiation come first, and the log and the cubin last.
Verdict peek(std::string_view first_bytes, Entry& entry);

/// Makes the checksum of encoded bytes match the rest of them.
void seal(std::string& bytes);

}  // namespace cukiln::cache
