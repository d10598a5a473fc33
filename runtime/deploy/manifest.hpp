// A manifest as it is written: checked, and not yet expanded.
#pragma once

#include <cukiln/deploy.hpp>
#include <string>
#include <vector>

#include "support/json_document.hpp"

namespace cukiln {

/// One object of "kernels". It stands for every combination of its fields' values.
struct ManifestEntry {
  /// A scalar as one text, or a list as several.
  using Value = std::vector<std::string>;

  struct Field {
    std::string name;
    std::vector<Value> values;
  };

  std::string place;
  std::vector<Target> targets;
  /// Empty for a template.
  std::string operation;
  /// A template's kernels are kept apart, so that its files are read once for all of them.
  std::vector<Field> fields;
  std::vector<std::string> kernels;
  SourceFiles headers;
  /// TemplateOptions::kernels.
  std::vector<std::string> compiled_together;
  Compiler compiler = Compiler::nvrtc;
  /// Each has one combination and no kernels.
  std::vector<ManifestEntry> link;
  std::size_t combinations = 1;

  /// The value of each field in one combination.
  std::vector<const Value*> combination(std::size_t index) const;
};

/// With `one_target_each`, an entry keeps only the first of its targets. Throws invalid_file or
/// limit_exceeded.
std::vector<ManifestEntry> parse_manifest(const JsonDocument& document, const ManifestOptions& options,
                                          bool one_target_each);

/// Expands a parsed manifest. Its paths are relative to `folder`. With a `device`, each entry that has a
/// target which it loads is expanded for the one that would serve it.
Manifest expand_manifest(Runtime& runtime, const JsonDocument& document, const std::string& folder,
                         const ManifestOptions& options, const DeviceInfo* device = nullptr);

}  // namespace cukiln
