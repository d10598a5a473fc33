// The manifest that ranks record into. Entries are appended in place, and the file is tidied each time that
// it doubles, so the work is in proportion to the requests.
#pragma once

#include <chrono>

#include "cache/files.hpp"
#include "runtime/lookup/recording.hpp"

namespace cukiln {

class RecordingFile {
 public:
  /// Adds an entry under the file's lock. After an Error, this object must not be used again.
  void add(const std::string& path, llvm::json::Object entry, const std::string& target,
           std::chrono::milliseconds lock_timeout);

 private:
  void catch_up(const cache::File& file);
  bool read_additions(const cache::File& file, std::uint64_t size);
  void append(cache::File& file, const std::string& line);
  void rewrite(const std::string& path);

  std::optional<Recording> recording_;
  /// Kept open, so that no other file can get its inode.
  std::optional<cache::File> known_file_;
  std::uint64_t size_ = 0;
  /// When it was last read or written whole.
  std::uint64_t tidy_size_ = 0;
  /// Whether the file has the recorder's own layout, and nothing after it.
  bool can_append_ = false;
};

}  // namespace cukiln
