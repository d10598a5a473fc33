#pragma once

#include <llvm/ADT/StringMap.h>
#include <llvm/Support/JSON.h>

#include <string>
#include <vector>

namespace cukiln {

/// A JSON file that a person may have written, whose faults are reported by line and column.
class JsonDocument {
 public:
  /// Throws invalid_file for bad syntax or a repeated key, and limit_exceeded for deep nesting.
  JsonDocument(std::string path, std::string text);

  const llvm::json::Value& root() const { return root_; }

  /// "file:line:column: place", for a place such as "kernels[2].hidden".
  std::string describe(const std::string& place) const;
  /// Throws invalid_file.
  [[noreturn]] void fail(const std::string& place, const std::string& problem) const;

 private:
  std::string position(std::size_t offset) const;
  /// Visits the place and offset of each key and array item.
  void walk(llvm::function_ref<void(const std::string& place, std::size_t offset)> visit) const;

  std::string path_;
  std::string text_;
  llvm::json::Value root_ = nullptr;
  /// Filled in by the first `describe`.
  mutable llvm::StringMap<std::size_t> offsets_;
};

/// "; did you mean 'x'?" with the nearest of `known`; empty when there are none.
std::string suggestion(llvm::StringRef name, const std::vector<std::string>& known);

}  // namespace cukiln
