// Why a request misses: how it differs from the nearest entry.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cache/entry.hpp"
#include "cache/files.hpp"

namespace cukiln::cache {

struct Difference {
  /// "source", "header", "kernel", "argument", "option", "target", "nvrtc" or "toolkit"; or, of what
  /// an entry read, "name", "folders" or "links to".
  std::string kind;
  /// Which file or option, or an argument's position from 1; empty where there is only one of the kind.
  std::string name;
  /// Empty on the side that lacks it. For a file, the digest of its contents.
  std::string cached;
  std::string requested;

  /// Such as `argument 2: 128 -> 256`, safe to print.
  std::string describe() const;
  friend bool operator==(const Difference&, const Difference&) = default;
};

std::vector<Difference> differences(const Inputs& cached, const Inputs& requested);

struct Nearest {
  Digest key;
  /// The bundle that holds it; empty for the disk.
  std::string bundle;
  std::vector<Difference> differences;
};

/// Among entries of the same kernel or the same source, the one with the fewest differences, and of those the
/// most recently used. It reads every entry, and passes over whatever cannot be read.
std::optional<Nearest> nearest_entry(FileSystem& files, const std::string& dir,
                                     const std::vector<std::string>& bundles, const Inputs& requested);

/// One line, safe to print.
std::string describe(const std::optional<Nearest>& nearest);

}  // namespace cukiln::cache
