#pragma once

#include <cukiln/template.hpp>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/source/scan.hpp"

namespace cukiln {

struct Template::Data {
  /// `memory` holds the headers that win over the disk. `folder_paths`, if given, say where each of the
  /// include folders is on disk.
  Data(std::string called, source::File source, const std::vector<const SourceFiles*>& memory,
       const TemplateOptions& options, const std::vector<std::string>& folder_paths = {});

  /// What messages call the source.
  std::string name;
  source::Flags flags;
  Compiler compiler;
  /// Whether the source is a cubin that was built elsewhere.
  bool is_cubin;
  /// Sorted, with normal spacing.
  std::vector<std::string> kernels;
  /// With those that they link in turn.
  std::vector<Template> link;
  source::FileTree tree;
  source::Scan scan;

  /// Whether each result in memory serves this template, by the result's number, so that it is checked once.
  mutable std::map<std::uint64_t, bool> verdicts;
  mutable std::mutex verdicts_mutex;
};

namespace source {

/// A template's own source or cubin.
File main_on_disk(const std::string& path);
File main_in_memory(std::string bytes, const std::string& name);

/// An instantiation with only the spaces that matter.
std::string with_normal_spacing(std::string_view text);

}  // namespace source
}  // namespace cukiln
