#pragma once

#include <optional>

#include "cache/folder.hpp"

namespace cukiln::cache {

/// The right to compile one key, among the threads, processes and hosts that share a folder. The kernel drops
/// it when its holder dies, so there is no stale lock to detect.
class KeyLock {
 public:
  /// Nothing while another holds it. Throws io where the folder is read-only or has no locks.
  static std::optional<KeyLock> try_acquire(const Folder& folder, const Digest& key);

  KeyLock(KeyLock&& other) noexcept;
  KeyLock& operator=(KeyLock&&) = delete;
  ~KeyLock();

 private:
  KeyLock(FileSystem& files, File file);

  FileSystem* files_;
  File file_;
  pid_t holder_;
};

}  // namespace cukiln::cache
