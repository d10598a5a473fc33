// The one way to write a file that a user names, so that a slip in a command loses nothing.
#pragma once

#include "cache/files.hpp"

namespace cukiln::cache {

struct OutputKind {
  /// For messages, such as "a bundle".
  const char* name;
  /// Whether a file that starts so is one. An empty file always is.
  bool (*starts_like_one)(std::string_view first_bytes);
  /// Whether a terminal or a pipe may receive it.
  bool may_stream = true;
};

/// Where a chain of links ends, whether or not a file is there.
std::string link_target(const std::string& path);

class OutputFile {
 public:
  /// Touches nothing. Throws invalid_argument if writing would destroy one of `inputs` or a file of another
  /// kind.
  OutputFile(const std::string& path, const OutputKind& kind, const std::vector<std::string>& inputs = {});

  /// Replaces the file whole and durably, keeping its mode, or writes into the stream. Throws io.
  void write(const std::vector<std::string_view>& pieces, FileSystem& files = FileSystem::real()) const;

 private:
  std::string path_;
  bool is_stream_ = false;
};

}  // namespace cukiln::cache
