// A manifest as the recorder holds it: the kernels of one template share an entry, so that its text is there
// once.
#pragma once

#include <llvm/Support/JSON.h>

#include <map>
#include <set>
#include <string>

#include "cache/digest.hpp"

namespace cukiln {

class Recording {
 public:
  /// What stands before each entry but the first, and after the last.
  static constexpr std::string_view separator = ",\n  ";
  static constexpr std::string_view ending = "\n]}\n";

  /// A file's text without an addition that its writer did not live to finish.
  static std::string finished_part(std::string text);

  /// Throws invalid_file unless `text` is a manifest or blank.
  Recording(const std::string& path, const std::string& text);

  /// Returns the entry as a line of the file, or nothing if the manifest had it.
  std::optional<std::string> add(llvm::json::Object entry, const std::string& target);
  /// Takes an entry as the file has it.
  void absorb(llvm::json::Value entry);

  /// All that stands before the first entry. It changes when an architecture is added.
  std::string heading() const;
  /// One entry a line, which suits diff and grep.
  std::string text() const;

 private:
  struct Group {
    std::size_t place;
    std::set<std::string> kernels;
  };

  bool has(const llvm::json::Object& entry) const;
  void add_target(const std::string& target);

  llvm::json::Object fields_;
  llvm::json::Array entries_;
  /// By all of an entry but its kernels.
  std::map<cache::Digest, Group> groups_;
};

}  // namespace cukiln
