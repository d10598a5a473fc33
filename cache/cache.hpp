// The tiers that outlive a process: bundles, the disk and the fleet's server.
#pragma once

#include <chrono>
#include <cstdint>
#include <cukiln/binary.hpp>
#include <cukiln/counters.hpp>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cache/entry.hpp"

namespace cukiln::cache {

class BundleSet;
class DiskStore;
class FileSystem;
class RemoteStore;
class Tally;

constexpr std::uint64_t default_max_bytes = 5'000'000'000;

/// "cukiln" under XDG_CACHE_HOME or ~/.cache; empty when the process has no home.
std::string default_dir();

struct CacheOptions {
  /// Empty for no disk tier.
  std::string dir;
  /// 0 for no limit.
  std::uint64_t max_bytes = default_max_bytes;
  /// How long to wait for another process that is compiling the same key.
  std::chrono::milliseconds lock_timeout = std::chrono::seconds(120);
  std::vector<std::string> bundles;
  /// A redis:// or rediss:// address, empty for no fleet tier, and the secret that signs its entries.
  std::string remote;
  std::string remote_key;
  /// Told of each fault, from any thread. `first` marks the one fault of a tier that deserves a warning.
  std::function<void(const std::string& message, bool first)> on_fault;
  /// Stands in for the operating system in tests.
  FileSystem* files = nullptr;
};

struct Found {
  Entry entry;
  Origin origin;
};

/// Thread-safe. A fault in a tier is a miss, a counter and a call of on_fault, never an exception.
class Cache {
 public:
  /// Touches no file and no socket. Throws invalid_argument for a malformed fleet setting.
  explicit Cache(CacheOptions options);
  ~Cache();

  /// Needs only the request key, and so no compiler.
  std::optional<Found> find_in_bundles(const Digest& request_key, const Accept& accept = {});

  /// An accepted entry for an artifact key if the disk or the fleet has it now. Takes no lock and waits for
  /// no compile.
  std::optional<Found> find(const Digest& key, const Accept& accept = {});

  /// As `find`, but on a miss one of the processes that share a tier runs `compile` and stores its result
  /// while the others wait. What `compile` throws passes through, and nothing is stored. `poll` runs every
  /// few milliseconds of a wait, and ends it by throwing.
  Found find_or_compile(const Digest& key, const std::function<Entry()>& compile,
                        const std::function<void()>& poll = {}, const Accept& accept = {});

  /// Gives the fleet an entry for an artifact key, unless it has one that is accepted.
  void seed_fleet(const Digest& key, const Entry& entry, const Accept& accept);

  /// One line on how `inputs` differ from the nearest entry on disk or in a bundle. Reads every entry, so it
  /// is for logs that are switched on.
  std::string explain_miss(const Inputs& inputs);

  /// Adds the misses by cause, waits, evictions and faults. Hits and compiles are the caller's to count.
  void add_counters(Counters& totals) const;

 private:
  Found keep_from_fleet(Entry entry, const Digest& place);

  std::chrono::milliseconds lock_timeout_;
  std::unique_ptr<Tally> tally_;
  std::unique_ptr<BundleSet> bundles_;
  std::unique_ptr<DiskStore> disk_;
  std::unique_ptr<RemoteStore> remote_;
};

}  // namespace cukiln::cache
