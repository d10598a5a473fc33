#pragma once

#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cache/bundle.hpp"
#include "cache/tally.hpp"

namespace cukiln::cache {

/// The bundle tier: bundles searched in order, opened on the first look-up. A missing or damaged one is a
/// fault and a miss. Thread-safe.
class BundleSet {
 public:
  BundleSet(FileSystem& files, std::vector<std::string> paths, Tally& tally)
      : files_(files), paths_(std::move(paths)), tally_(tally) {}

  const std::vector<std::string>& paths() const { return paths_; }
  std::optional<Entry> find(const Digest& request_key, const Accept& accept);

 private:
  FileSystem& files_;
  std::vector<std::string> paths_;
  Tally& tally_;
  std::once_flag opened_;
  std::deque<Bundle> bundles_;
};

}  // namespace cukiln::cache
