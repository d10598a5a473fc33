// A prediction of the files that a source needs, made with no compiler. It only has to tell most templates
// apart: what the compiler then reads decides whether an entry serves.
#pragma once

#include <string>
#include <vector>

#include "cache/entry.hpp"
#include "runtime/source/file_tree.hpp"
#include "runtime/source/flags.hpp"

namespace cukiln::source {

struct Scan {
  struct Reached {
    /// Unique within the template, relative, and the same wherever the files lie.
    cache::Part part;
    /// Its text is null for a built-in header.
    File file;
  };

  /// The source, then each file that it can reach. Conditions are not evaluated, so dead branches count.
  std::vector<Reached> files;
  /// Whether a compiler may look for more than `files`.
  bool is_open = false;
  /// Whether a macro names an include.
  bool has_macro_includes = false;
  /// Empty, or a construct that can lead a compiler to other files of the user's than these.
  std::string misleading_construct;
  /// Whether the source includes itself.
  bool reaches_source = false;
  /// Of the files' contents, how they include each other, and the flags.
  cache::Digest digest;
};

/// `name` is what errors call the template. Throws limit_exceeded, io or invalid_argument.
Scan scan(const std::string& name, FileTree& tree, const Flags& flags);

}  // namespace cukiln::source
