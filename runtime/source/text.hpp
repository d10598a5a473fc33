#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cache/digest.hpp"
#include "runtime/source/include_scanner.hpp"

namespace cukiln::source {

/// A file's contents, held once however many templates have them. Thread-safe.
class Text {
 public:
  /// From a file as an editor saved it. `path` names it in errors.
  static std::shared_ptr<const Text> of_source(std::string bytes, const std::string& path);
  static std::shared_ptr<const Text> of_bytes(std::string bytes);

  Text(std::string contents, const cache::Digest& of_contents)
      : bytes(std::move(contents)), digest(of_contents) {}

  const std::vector<Include>& includes() const;

  const std::string bytes;
  const cache::Digest digest;

 private:
  mutable std::once_flag scanned_;
  mutable std::vector<Include> includes_;
};

using TextPtr = std::shared_ptr<const Text>;

}  // namespace cukiln::source
