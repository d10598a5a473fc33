// Which file an include names: the preprocessor's search, over memory, the user's folders and cuKiln's
// headers.
#pragma once

#include <cukiln/template.hpp>
#include <optional>
#include <string>
#include <vector>

#include "runtime/source/include_scanner.hpp"

namespace cukiln::source {

/// <cukiln/device/types.cuh>, and the standard headers that NVRTC lacks.
const SourceFiles& builtin_headers();

constexpr const char* types_header = "cukiln/device/types.cuh";

struct Location {
  enum class Kind { memory, disk, builtin };

  Kind kind = Kind::memory;
  /// A name among the files in memory, or an absolute path.
  std::string path;
  /// The same for every route to one file.
  std::string identity;
  /// Whether it was found beside the file that includes it.
  bool beside = false;
};

/// Without "." and "..", judged by the text alone.
std::string normalized(const std::string& name);

struct SearchPath {
  /// Searched in order. They outlive the search path.
  std::vector<const SourceFiles*> memory;
  /// As the user wrote them, for names in memory.
  std::vector<std::string> prefixes;
  /// The same folders as absolute paths.
  std::vector<std::string> folders;

  std::optional<Location> find(const Location& includer, const Include& include) const;
  /// The contents of a file that is not on disk; null without one.
  const std::string* contents(const Location& location) const;
};

}  // namespace cukiln::source
