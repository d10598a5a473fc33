// The files that a template can see, by the spot at which a compiler would look for them.
#pragma once

#include <cukiln/template.hpp>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cache/reads.hpp"
#include "runtime/source/text.hpp"

namespace cukiln::source {

using cache::Owner;
using cache::Place;
using cache::Spot;

struct File {
  TextPtr text;
  /// An absolute path, or a name among the files in memory.
  std::string path;
  /// The same for every route to one file, hard links included.
  std::string identity;
  bool on_disk = false;
  /// With links resolved, for a file of the user's on disk.
  std::string real_path;
};

/// The file at an absolute path, whose contents have just been read.
File disk_file(const std::string& path, TextPtr text);

/// Reads a file as it is now; nothing unless a regular file is there.
std::optional<File> read_disk_file(const std::string& path);

/// Without "." and "..", judged by the text alone.
std::string normalized(const std::string& name);

/// Among embedded files, it stands in a folder that held a toolkit's headers.
constexpr const char* mixed_folder_marker = ".cukiln-toolkit";

/// A file that has been found keeps its contents for as long as the tree lives. Thread-safe.
class FileTree {
 public:
  struct Folder {
    /// As the user wrote it, for names in memory.
    std::string prefix;
    std::string path;
    /// Whether it holds a CUDA toolkit's headers, perhaps among others.
    bool is_mixed = false;
  };

  /// `memory` is searched in order, and must live until `seal`. `folder_paths` may be empty.
  FileTree(File source, const std::vector<std::string>& include_dirs,
           const std::vector<std::string>& folder_paths, std::vector<const SourceFiles*> memory);

  /// Ends the scan. Headers in memory that it did not reach are kept only if a compiler may yet.
  void seal(bool keep_unreached);

  const File& source() const { return source_; }
  /// The source's name within its folder.
  const std::string& source_name() const { return source_name_; }
  const std::vector<Folder>& folders() const { return folders_; }

  /// What is at one of the user's spots.
  std::optional<File> at(const Spot& spot) const;
  Owner owner_of(const Spot& spot) const;

  std::optional<File> in_memory(const std::string& name) const;
  std::optional<File> on_disk(const std::string& path) const;
  /// Makes a path on disk count as empty, unless it has been read.
  void hide(const std::string& path);

  /// The headers in memory, by name.
  const std::map<std::string, TextPtr>& memory() const { return memory_; }

 private:
  /// As `real_path`, but each folder is resolved once.
  std::string resolved(const std::string& path) const;

  mutable std::map<std::string, std::string> real_folders_;
  File source_;
  std::string source_name_;
  std::vector<Folder> folders_;
  /// Empty once sealed, and `memory_` then never changes.
  std::vector<const SourceFiles*> unread_memory_;
  mutable std::map<std::string, TextPtr> memory_;
  bool sealed_ = false;

  mutable std::mutex mutex_;
  /// Empty where the scan found nothing. A compiler looks in too many such places to remember them.
  mutable std::unordered_map<std::string, std::optional<File>> by_path_;
  mutable std::unordered_map<std::string, File> by_real_path_;
};

}  // namespace cukiln::source
