// What the `cache` and `bundle` commands share.
#pragma once

#include <cukiln/detail/text.hpp>
#include <optional>

#include "cache/entry_file.hpp"
#include "support/text.hpp"
#include "tools/cli/command.hpp"
#include "tools/cli/output.hpp"

namespace cukiln::cli {

/// --dir, or else the folder that a Runtime would use. Declare it before `parse`.
class CacheFolderOption {
 public:
  explicit CacheFolderOption(Arguments& arguments);

  std::string dir() const;
  /// Nothing when it does not exist yet, which commands take as an empty cache.
  std::optional<cache::Folder> open() const;

 private:
  const Arguments& arguments_;
};

/// --kernel and --arch, for listings. Declare it before `parse`.
class EntryFilter {
 public:
  explicit EntryFilter(Arguments& arguments);
  bool accepts(const cache::Entry& entry) const;

 private:
  const std::string& kernel_;
  const std::string& arch_;
};

/// Nothing when the option was not given. Throw UsageError.
std::optional<std::uint64_t> size_in(const Arguments& arguments, const char* name);
std::optional<std::chrono::seconds> age_in(const Arguments& arguments, const char* name);

/// Enough of a key to name it to `cache show`.
inline std::string short_key(const cache::Digest& key) { return key.hex().substr(0, 12); }
inline json::Value json_count(std::uint64_t count) { return static_cast<std::int64_t>(count); }
/// Such as "1 entry" or "3 entries".
inline std::string entry_count(std::uint64_t count) {
  return detail::concat(count, count == 1 ? " entry" : " entries");
}

/// Prints `summary` with one more member, a list that is made an item at a time and so can be of any length.
void print_json_list(const json::Object& summary, const char* name, std::size_t count,
                     llvm::function_ref<json::Object(std::size_t)> item);

}  // namespace cukiln::cli
