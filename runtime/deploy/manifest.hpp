// A manifest as it is written: checked, and not yet expanded.
#pragma once

#include <cukiln/deploy.hpp>
#include <string>
#include <vector>

#include "runtime/deploy/json_document.hpp"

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
  std::size_t combinations = 1;

  /// The value of each field in one combination.
  std::vector<const Value*> combination(std::size_t index) const;
};

/// Throws invalid_file or limit_exceeded.
std::vector<ManifestEntry> parse_manifest(const JsonDocument& document, const ManifestOptions& options);

/// Expands a parsed manifest. Its paths are relative to `folder`.
Manifest expand_manifest(Runtime& runtime, const JsonDocument& document, const std::string& folder,
                         const ManifestOptions& options);

}  // namespace cukiln
