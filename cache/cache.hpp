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
class FleetTier;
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

/// What is looked for. Each key is made only when the search comes to it.
struct Query {
  using Key = std::function<std::optional<Digest>()>;

  /// Request keys, which need no compiler; none to leave the bundles out.
  std::vector<Key> bundle_keys;
  Accept accept_bundled;
  /// The artifact key; without one the search ends after the bundles.
  Key key;
  Accept accept;
  /// With it, one of the processes that share a tier compiles and stores the result while the others wait.
  /// What it throws passes through. Without it the search takes no lock and waits for nobody.
  std::function<Entry()> compile;
  /// Runs every few milliseconds of a wait, and ends it by throwing.
  std::function<void()> poll;
};

/// Thread-safe. A fault in a tier is a miss, a counter and a call of on_fault, never an exception.
class Cache {
 public:
  /// Touches no file and no socket. Throws invalid_argument for a malformed fleet setting.
  explicit Cache(CacheOptions options);
  ~Cache();

  std::optional<Found> search(const Query& query);

  // Parts of a search, for a caller that has the key.
  std::optional<Found> find_in_bundles(const Digest& request_key, const Accept& accept = {});
  std::optional<Found> find(const Digest& key, const Accept& accept = {}) {
    return search({.key = [&] { return key; }, .accept = accept});
  }
  Found find_or_compile(const Digest& key, const std::function<Entry()>& compile,
                        const std::function<void()>& poll = {}, const Accept& accept = {}) {
    return search({.key = [&] { return key; }, .accept = accept, .compile = compile, .poll = poll}).value();
  }

  /// Gives the fleet an entry for an artifact key, unless it has one that is accepted.
  void seed_fleet(const Digest& key, const Entry& entry, const Accept& accept);

  /// One line on how `inputs` differ from the nearest entry on disk or in a bundle. Reads every entry, so it
  /// is for logs that are switched on.
  std::string explain_miss(const Inputs& inputs);

  /// Adds the misses by cause, waits, evictions and faults. Hits and compiles are the caller's to count.
  void add_counters(Counters& totals) const;

 private:
  class Search;

  std::chrono::milliseconds lock_timeout_;
  std::unique_ptr<Tally> tally_;
  std::unique_ptr<BundleSet> bundles_;
  std::unique_ptr<DiskStore> disk_;
  std::unique_ptr<FleetTier> fleet_;
};

}  // namespace cukiln::cache
