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

  std::uint64_t compile_failures = 0;
  /// Compiles that a frozen runtime refused or warned of.
  std::uint64_t frozen_misses = 0;
  std::uint64_t compile_ns = 0;
  /// Time spent waiting for other processes' compiles.
  std::uint64_t wait_ns = 0;
  /// Waits that lasted past the lock time-out.
  std::uint64_t lock_timeouts = 0;

  /// Look-ups that the disk could not serve, by cause.
  std::uint64_t misses_absent = 0;
  std::uint64_t misses_damaged = 0;
  std::uint64_t misses_newer_format = 0;
  std::uint64_t misses_unreadable = 0;
  /// Entries that this process removed to keep the size limit.
  std::uint64_t evictions = 0;

  /// Failed calls and refused entries, by tier. None of them reached a caller.
  std::uint64_t bundle_faults = 0;
  std::uint64_t disk_faults = 0;
  std::uint64_t remote_faults = 0;
};

}  // namespace cukiln
