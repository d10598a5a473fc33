#pragma once

#include <cstdint>

namespace cukiln {

/// Totals since a Runtime was made.
struct Counters {
  std::uint64_t memory_hits = 0;
  std::uint64_t bundle_hits = 0;
  std::uint64_t disk_hits = 0;
  std::uint64_t remote_hits = 0;
  std::uint64_t compiles = 0;
  std::uint64_t loads = 0;
};

}  // namespace cukiln
