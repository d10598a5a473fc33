// Where a cache's files live, who may write there, and which files are cuKiln's own.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "cache/digest.hpp"
#include "cache/files.hpp"

namespace cukiln::cache {

using Clock = std::chrono::system_clock;

enum class FileKind { entry, lock, temporary };

struct StoredFile {
  Digest key;
  FileKind kind;
  std::uint64_t bytes;
  /// For an entry, its last hit.
  Clock::time_point modified;
};

/// A cache folder that exists and may be trusted. Methods throw io errors.
class Folder {
 public:
  /// Nothing when `dir`, or the private subfolder that it calls for, does not exist yet.
  static std::optional<Folder> open(FileSystem& files, const std::string& dir);
  static Folder create(FileSystem& files, const std::string& dir);

  FileSystem& files() const { return *files_; }
  /// `dir`, or this user's subfolder when everyone can write to `dir`.
  const std::string& path() const { return path_; }
  /// New files are open to those who can use the folder.
  mode_t file_mode() const { return mode_ & 0664; }
  /// Whether a file with this status may be loaded as code.
  bool trusts(const struct stat& file) const;

  std::string entry_path(const Digest& key) const;
  std::string lock_path(const Digest& key) const;
  std::string ledger_path() const { return path_ + "/cukiln.usage"; }
  /// Creates the subfolder that holds a key's files.
  void make_shard(const Digest& key) const;
  /// Gives a new file the group of a team's folder that lacks set-group-id. Returns whether it did.
  bool share_with_group(const std::string& path) const;

  /// Visits the regular files that have exactly the name and place that cuKiln gives its own, in no order.
  /// It follows no link. With `shard`, two hex digits, it visits only keys that start so.
  void scan(const std::function<void(const StoredFile&, const std::string& path)>& visit,
            std::string_view shard = {}) const;

 private:
  Folder(FileSystem& files, std::string path, mode_t mode, gid_t group, bool is_private)
      : files_(&files), path_(std::move(path)), mode_(mode), group_(group), is_private_(is_private) {}

  std::string stem(const Digest& key) const;

  FileSystem* files_;
  std::string path_;
  mode_t mode_;
  gid_t group_;
  bool is_private_;
};

}  // namespace cukiln::cache
