#pragma once

#include <cukiln/deploy.hpp>
#include <map>
#include <set>

#include "cache/entry.hpp"

namespace cukiln {

/// Compares a bundle's kernels of shipped operations with those that this release would ask for.
class BundleAudit {
 public:
  struct Findings {
    /// Operations whose kernels in the bundle are another release's, or were built with other options.
    std::vector<std::string> stale;
    /// Operations with only some of their kernels, as in one shard.
    std::vector<std::string> incomplete;
    /// The request keys that no call can ask for.
    std::set<cache::Digest> unreachable;
  };

  void add(const cache::Entry& entry);

  /// Plans each operation afresh. `path` names the bundle in the findings. Those of `gpu_targets` are planned
  /// within the limits of their GPU.
  Findings run(Runtime& runtime, const Catalogue& catalogue, const std::string& path,
               const std::vector<Target>& gpu_targets = {}) const;

 private:
  std::set<cache::Digest> present_;
  /// Request keys by manifest entry and target.
  std::map<std::pair<std::string, std::string>, std::vector<cache::Digest>> operations_;
};

}  // namespace cukiln
