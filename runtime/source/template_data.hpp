#pragma once

#include <cukiln/template.hpp>
#include <optional>
#include <string>
#include <vector>

#include "cache/digest.hpp"
#include "runtime/source/search_path.hpp"

namespace cukiln {
namespace source {

struct Edge {
  Include include;
  /// An index into the template's files. Without one the name is the toolkit's, a macro, or in a dead branch.
  std::optional<std::size_t> file;
};

struct File {
  /// Unique within the template, relative, and the same wherever the files lie.
  std::string name;
  Location location;
  std::string text;
  cache::Digest digest;
  std::vector<Edge> edges;
};

/// A user's options with the include folders and defines taken out of `options`.
struct Flags {
  std::vector<std::string> include_dirs;
  std::vector<std::string> defines;
  std::vector<std::string> options;
  std::vector<std::string> pre_includes;
};

/// Throws invalid_argument for an option that would defeat the cache or that cuKiln sets itself.
Flags sort_flags(const TemplateOptions& options);

}  // namespace source

struct Template::Data {
  /// What messages call the source.
  std::string name;
  /// The source, then each file that it can reach.
  std::vector<source::File> files;
  /// Indices into `files`, one for each of `flags.pre_includes`.
  std::vector<source::Edge> pre_includes;
  source::Flags flags;
  /// The include folders as absolute paths, and those among them that are a CUDA toolkit's.
  std::vector<std::string> folders;
  std::vector<std::string> toolkit_dirs;
  /// Whether some include is not among `files`, so that NVRTC may look for it in the toolkit.
  bool uses_toolkit = false;
  bool has_macro_includes = false;
  /// With macro includes: every header in memory, reached or not, with no contents.
  SourceFiles header_names;
  /// Of the files' contents, how they include each other, and the flags.
  cache::Digest digest;
};

namespace source {

/// Reads all that `text` can reach. `memory` holds the headers that win over the disk.
Template::Data gather(std::string name, Location location, std::string text,
                      const std::vector<const SourceFiles*>& memory, const TemplateOptions& options);

}  // namespace source
}  // namespace cukiln
