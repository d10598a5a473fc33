// Reading the files that users name, and writing small results.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace cukiln {

/// The bytes of a file or pipe. Throws io, or limit_exceeded past `max_bytes`; `kind` names it in both.
std::string read_bytes(const std::string& path, std::size_t max_bytes, std::string_view kind);

/// The first bytes of a file; empty when it cannot be read.
std::string read_start(const std::string& path, std::size_t bytes);

/// UTF-8 with no byte-order mark, from text as an editor saved it.
std::string as_utf8(std::string text);
std::string read_text_file(const std::string& path, std::string_view kind);

/// Creates the folders too. Throws io.
void write_bytes(const std::string& path, std::string_view bytes);

std::string absolute_path(const std::string& path);
/// With links resolved; empty when nothing is there.
std::string real_path(const std::string& path);
std::string parent_path(const std::string& path);
/// `name` if it is absolute or `folder` is empty.
std::string join_path(const std::string& folder, const std::string& name);

/// The paths that match a shell pattern below `folder`, sorted.
std::vector<std::string> matching_paths(const std::string& folder, const std::string& pattern);

/// An environment variable; empty when it is unset.
std::string environment(const char* name);

/// The non-empty items of a list such as PATH.
std::vector<std::string> split_list(std::string_view list, char separator = ':');

}  // namespace cukiln
