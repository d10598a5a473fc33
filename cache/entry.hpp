// What the cache keeps for one kernel, and its stored form. docs/cache.md describes the format.
#pragma once

#include <cstdint>
#include <cukiln/binary.hpp>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cache/reads.hpp"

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
  /// Defines as "-DNAME=VALUE" and the other options, in order.
  std::vector<std::string> options;
  /// The source, whose name is not in the keys, then each header that the scan reached.
  std::vector<Part> parts;

  friend bool operator==(const Inputs&, const Inputs&) = default;
};

struct CompiledKernel {
  std::string instantiation;
  std::string symbol;
  KernelResources resources;
  /// The symbols of the writable variables with no initial value that it can reach.
  std::vector<std::string> variables;
};

constexpr std::uint32_t entry_format = 2;
constexpr std::size_t max_entry_bytes = std::size_t{256} << 20;

struct Entry {
  /// The artifact key, or `candidate_key` of it.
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

  /// Format 1 has none of the fields below.
  std::uint32_t format = entry_format;
  /// Of the source, then of each source that is linked with it.
  std::vector<Reads> reads;
  /// As CompiledKernel::variables.
  std::vector<std::string> variables;
  /// Those that were compiled together with the first.
  std::vector<CompiledKernel> further_kernels;
  /// Its place among a bundle's candidates for the request.
  std::uint32_t candidate = 0;
  /// False when the compiler may have read more than `reads` has. Such an entry is never stored.
  bool vouched = true;
};

/// A key names candidates, which differ in what they read. They are stored under these keys, from 0 up with
/// no gaps; the first is `key` itself.
Digest candidate_key(const Digest& key, std::uint32_t candidate);

/// How many the disk and the fleet keep for one key. A further one replaces the last.
constexpr std::uint32_t max_candidates = 8;

/// Whether a candidate's reads still hold. An empty one takes any.
using Accept = std::function<bool(const Entry&)>;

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
