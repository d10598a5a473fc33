// Below memory: bundles, the disk, the fleet, and at last the compiler.
#pragma once

#include <atomic>
#include <cukiln/counters.hpp>
#include <optional>

#include "cache/cache.hpp"
#include "runtime/compiler/compiler.hpp"
#include "runtime/compiler/dump.hpp"
#include "runtime/log.hpp"
#include "runtime/request.hpp"

namespace cukiln {

/// Thread-safe.
class Tiers {
 public:
  /// `options` and `log` outlive it.
  Tiers(const RuntimeOptions& options, const Log& log);

  /// The entry, compiled if need be and if `on_miss` allows. Throws compiler::SourceError among others.
  cache::Found obtain(const Request& request, OnMiss on_miss);
  /// The entry if a tier has it now. Unless `on_miss` is `compile`, not even a dump compiles.
  std::optional<cache::Found> find(const Request& request, OnMiss on_miss);

  // The same two with no bundle, so that the entry is the chosen compiler's.
  cache::Found build(const Request& request, OnMiss on_miss);
  std::optional<cache::Found> find_built(const Request& request, OnMiss on_miss);

  /// Whether the disk or the fleet has it, and whether its compilers have its target.
  bool is_built(const Request& request);
  bool can_build(const Request& request);
  /// Counts nothing.
  std::optional<cache::Found> find_in_bundles(const Request& request);
  /// Whether an entry that a bundle, or else another tier, has under the request's key serves it.
  bool serves(const Request& request, const cache::Entry& entry, bool is_bundled);
  /// Gives the fleet an entry that it lacks.
  void seed_fleet(const Request& request, const cache::Entry& entry);

  /// Counts an entry that came by another route than `find`.
  void count_hit(Origin origin) { ++served_[static_cast<int>(origin)]; }

  compiler::Compiler& compiler() { return compiler_; }
  void add_counters(Counters& totals) const;
  /// Counts a compile or load that freezing forbids, and then warns of it or throws `frozen`.
  void report_miss(const Request& request, OnMiss policy, const std::string& what);
  /// Ends every wait and compile with `cancelled`.
  void cancel();

 private:
  cache::Entry compile(const Request& request, OnMiss on_miss);
  cache::Found counted(const Request& request, OnMiss on_miss, cache::Found found);
  /// Nothing without the compiler.
  std::optional<cache::Digest> artifact_key_of(const Request& request);
  cache::Entry link(const Request& request);
  cache::Accept accept_for(const Request& request, bool is_bundled);
  /// Runs `write` if dumps are on. Its faults are warnings.
  void dump(const Request& request, const std::function<void(const compiler::Dump&)>& write);

  const RuntimeOptions& options_;
  const Log& log_;
  cache::Cache cache_;
  compiler::Compiler compiler_;
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> dump_failed_{false};
  /// By Origin.
  std::atomic<std::uint64_t> served_[5] = {};
  std::atomic<std::uint64_t> compile_failures_{0};
  std::atomic<std::uint64_t> compile_ns_{0};
  std::atomic<std::uint64_t> frozen_misses_{0};
};

}  // namespace cukiln
