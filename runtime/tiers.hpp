// Below memory: bundles, the disk, the fleet, and at last the compiler.
#pragma once

#include <atomic>
#include <cukiln/counters.hpp>
#include <optional>

#include "cache/cache.hpp"
#include "runtime/compiler/compiler.hpp"
#include "runtime/log.hpp"
#include "runtime/request.hpp"

namespace cukiln {

/// Thread-safe.
class Tiers {
 public:
  /// `options` and `log` outlive it.
  Tiers(const RuntimeOptions& options, const Log& log);

  /// The entry, compiled if need be and if `on_miss` allows.
  cache::Found obtain(const Request& request, OnMiss on_miss);
  /// The entry if a tier has it now. Unless `on_miss` is `compile`, not even a dump compiles.
  std::optional<cache::Found> find(const Request& request, OnMiss on_miss);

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
  void dump(const Request& request, const cache::Entry* entry, const std::string* ptx,
            bool may_compile = false);

  const RuntimeOptions& options_;
  const Log& log_;
  cache::Cache cache_;
  compiler::Compiler compiler_;
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> dump_failed_{false};
  /// By Origin.
  std::atomic<std::uint64_t> served_[4] = {};
  std::atomic<std::uint64_t> compile_failures_{0};
  std::atomic<std::uint64_t> compile_ns_{0};
  std::atomic<std::uint64_t> frozen_misses_{0};
};

}  // namespace cukiln
