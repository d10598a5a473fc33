// What stands beside the search for a binary: counters, the log, dumps, and the report of a frozen miss.
#pragma once

#include <atomic>
#include <cukiln/counters.hpp>

#include "cache/cache.hpp"
#include "runtime/compiler/compiler.hpp"
#include "runtime/compiler/dump.hpp"
#include "runtime/lookup/log.hpp"

namespace cukiln {

/// Thread-safe.
class Journal {
 public:
  /// All three outlive it.
  Journal(const RuntimeOptions& options, const Log& log, compiler::Compiler& compiler)
      : options_(options), log_(log), compiler_(compiler) {}

  /// Unless `on_miss` is `compile`, not even a dump compiles.
  void hit(const Request& request, OnMiss on_miss, const cache::Found& found);
  void count(Origin origin) { ++served_[static_cast<int>(origin)]; }
  /// Counts a compile or load that freezing forbids, and then warns of it or throws `frozen`.
  void report_miss(const Request& request, OnMiss policy, const std::string& what);
  /// Compiles, with the time taken and the outcome noted.
  cache::Entry compile(const Request& request);
  void linked(const Request& request, const cache::Entry& entry);

  void add_counters(Counters& totals) const;

 private:
  /// Runs `write` if dumps are on. Its faults are warnings.
  void dump(const Request& request, const std::function<void(const compiler::Dump&)>& write);

  const RuntimeOptions& options_;
  const Log& log_;
  compiler::Compiler& compiler_;
  std::atomic<bool> dump_failed_{false};
  /// By Origin.
  std::atomic<std::uint64_t> served_[5] = {};
  std::atomic<std::uint64_t> compile_failures_{0};
  std::atomic<std::uint64_t> compile_ns_{0};
  std::atomic<std::uint64_t> frozen_misses_{0};
};

}  // namespace cukiln
