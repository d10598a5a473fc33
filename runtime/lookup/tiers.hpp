// Turns a request into a search of the tiers below memory. `Cache::search` has their order.
#pragma once

#include "runtime/lookup/journal.hpp"

namespace cukiln {

/// Thread-safe.
class Tiers {
 public:
  /// `options` and `log` outlive it.
  Tiers(const RuntimeOptions& options, const Log& log);

  /// The entry, compiled if need be and if `on_miss` allows. Throws compiler::SourceError among others.
  cache::Found obtain(const Request& request, OnMiss on_miss);
  /// The entry if a tier has it now.
  std::optional<cache::Found> find(const Request& request, OnMiss on_miss) {
    return search(request, on_miss, {.bundles = true});
  }

  // The same two with no bundle, so that the entry is the chosen compiler's.
  cache::Found build(const Request& request, OnMiss on_miss) {
    return search(request, on_miss, {.compiler = true}).value();
  }
  std::optional<cache::Found> find_built(const Request& request, OnMiss on_miss) {
    return search(request, on_miss, {});
  }

  /// Whether the disk or the fleet has it, and whether its compilers have its target.
  bool is_built(const Request& request);
  bool can_build(const Request& request);
  /// Counts nothing.
  std::optional<cache::Found> find_in_bundles(const Request& request) {
    return cache_.search(bundle_query(request));
  }
  /// Whether an entry that a bundle, or else another tier, has under the request's key serves it.
  bool serves(const Request& request, const cache::Entry& entry, bool is_bundled);
  /// Gives the fleet an entry that it lacks.
  void seed_fleet(const Request& request, const cache::Entry& entry);

  compiler::Compiler& compiler() { return compiler_; }
  Journal& journal() { return journal_; }
  void add_counters(Counters& totals) const;
  /// Ends every wait and compile with `cancelled`.
  void cancel();

 private:
  /// The disk and the fleet are always searched.
  struct Reach {
    bool bundles = false;
    bool compiler = false;
  };

  std::optional<cache::Found> search(const Request& request, OnMiss on_miss, Reach reach);
  cache::Query bundle_query(const Request& request);
  cache::Entry compile(const Request& request, OnMiss on_miss);
  /// Nothing without the compiler.
  std::optional<cache::Digest> artifact_key_of(const Request& request);
  cache::Accept accept_for(const Request& request, bool is_bundled);

  const RuntimeOptions& options_;
  const Log& log_;
  cache::Cache cache_;
  compiler::Compiler compiler_;
  Journal journal_;
  std::atomic<bool> cancelled_{false};
};

}  // namespace cukiln
