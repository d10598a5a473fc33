#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "cache/entry_file.hpp"
#include "cache/key_lock.hpp"
#include "cache/tally.hpp"

namespace cukiln::cache {

/// The disk tier. It keeps nothing about the folder between calls, so the folder may appear, vanish or change
/// its mode at any time. Faults go to the tally and are never thrown. Thread-safe.
class DiskStore {
 public:
  DiskStore(FileSystem& files, std::string dir, std::uint64_t max_bytes, Tally& tally)
      : files_(files), dir_(std::move(dir)), max_bytes_(max_bytes), tally_(tally) {}

  FileSystem& files() const { return files_; }
  const std::string& dir() const { return dir_; }

  /// The first accepted candidate, or else the file that a new one would replace. Counts nothing, since a
  /// waiter looks many times.
  Candidate find(const Digest& key, const Accept& accept) const;
  void count_miss(const EntryFile& miss);

  struct Turn {
    /// Another is compiling the key.
    bool busy = false;
    /// Empty when busy, and where locking fails.
    std::optional<KeyLock> lock;
  };
  Turn try_lock(const Digest& key);

  /// Stores an encoded entry atomically, then keeps the folder within its limit.
  void publish(const Digest& key, std::string_view bytes);

  void fault(const std::string& problem);

 private:
  void keep_within_limit(const Folder& folder, const Digest& key, std::uint64_t bytes);

  FileSystem& files_;
  std::string dir_;
  std::uint64_t max_bytes_;
  Tally& tally_;
  /// Published bytes that have not reached the ledger yet.
  std::atomic<std::uint64_t> unrecorded_bytes_ = 0;
};

}  // namespace cukiln::cache
