// Pruning, clearing and verifying a folder. All are safe beside readers, writers and each other, and throw io
// errors only when the folder cannot be listed.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "cache/entry_file.hpp"

namespace cukiln::cache {

/// A temporary file this old has no writer.
constexpr std::chrono::minutes abandoned_after{10};

struct PruneRules {
  /// When the entries exceed this, the least recently used go until they fit `keep_bytes`, or else this.
  std::optional<std::uint64_t> max_bytes;
  std::optional<std::uint64_t> keep_bytes;
  /// Entries unused for longer go.
  std::optional<std::chrono::seconds> max_age;
  std::chrono::seconds temporary_age = abandoned_after;
  /// An entry that goes last, whatever the clocks say.
  std::optional<Digest> newest;
  bool dry_run = false;
};

struct PruneReport {
  std::vector<StoredFile> removed;
  std::uint64_t removed_bytes = 0;
  std::uint64_t kept = 0;
  std::uint64_t kept_bytes = 0;
  /// Abandoned temporary and lock files that went.
  std::uint64_t leftovers = 0;
  /// Files that should have gone and could not, and why the first could not.
  std::uint64_t failures = 0;
  std::string first_failure;
};

PruneReport prune(const Folder& folder, const PruneRules& rules);

/// Removes every file of cuKiln's but the locks that are held.
PruneReport clear(const Folder& folder);

struct Damage {
  Digest key;
  std::string problem;
  bool removed = false;
};

struct VerifyReport {
  std::uint64_t good = 0;
  std::uint64_t newer_format = 0;
  std::uint64_t bytes = 0;
  /// Damaged and unreadable entries, by key. Repair removes only the former.
  std::vector<Damage> damage;
};

VerifyReport verify(const Folder& folder, bool repair);

}  // namespace cukiln::cache
