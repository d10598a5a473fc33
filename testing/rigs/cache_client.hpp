#pragma once

#include <filesystem>
#include <mutex>
#include <set>

#include "cache/cache.hpp"
#include "cache/folder.hpp"
#include "testing/rigs/sample_entries.hpp"

namespace cukiln::test {

/// A Cache as one process would use it, with sample entries for a compiler.
class CacheClient {
 public:
  explicit CacheClient(cache::CacheOptions options) : cache(listened_to(std::move(options))) {}

  /// Where sample `number` came from. Throws if it is not exactly that sample.
  Origin get(std::uint64_t number, const std::function<void()>& while_compiling = {}) {
    cache::Found found = cache.find_or_compile(sample_key(number), [&] {
      if (while_compiling) while_compiling();
      return sample_entry(number);
    });
    if (!same_entry(found.entry, sample_entry(number)))
      throw std::logic_error("the cache gave a wrong entry");
    return found.origin;
  }

  Counters counters() const {
    Counters totals;
    cache.add_counters(totals);
    return totals;
  }

  std::vector<std::string> warnings;
  /// Every fault's message, warnings included.
  std::string log;
  cache::Cache cache;

 private:
  cache::CacheOptions listened_to(cache::CacheOptions options) {
    options.on_fault = [this](const std::string& message, bool first) {
      std::lock_guard lock(mutex_);
      log.append(message).append("\n");
      if (first) warnings.push_back(message);
    };
    return options;
  }

  std::mutex mutex_;
};

inline cache::Folder folder_at(const std::string& dir) {
  return cache::Folder::create(cache::FileSystem::real(), dir);
}

/// Stores bytes as an entry, without the cost of a sync.
inline void plant(const cache::Folder& folder, const cache::Digest& key, std::string_view bytes) {
  folder.make_shard(key);
  folder.files().unlink(folder.entry_path(key));
  cache::File::open_or_create(folder.files(), folder.entry_path(key), 0600).write(0, bytes);
}

inline void plant(const cache::Folder& folder, const cache::Entry& entry) {
  plant(folder, entry.key, encode(entry));
}

/// The same entry as a later release might write it.
inline std::string in_next_format(const cache::Entry& entry) {
  std::string bytes = encode(entry);
  ++bytes[24];
  cache::seal(bytes);
  return bytes;
}

inline void make_older(const std::string& path, std::chrono::seconds age) {
  std::filesystem::last_write_time(path, std::filesystem::file_time_type::clock::now() - age);
}

/// Everything under `dir` but its folders.
inline std::set<std::string> files_under(const std::string& dir) {
  std::set<std::string> paths;
  for (const auto& item : std::filesystem::recursive_directory_iterator(dir)) {
    if (item.is_symlink() || !item.is_directory()) paths.insert(item.path());
  }
  return paths;
}

inline std::uint64_t entry_bytes_in(const cache::Folder& folder) {
  std::uint64_t total = 0;
  for (const std::string& path : files_under(folder.path())) {
    if (path.ends_with(".cukiln")) total += std::filesystem::file_size(path);
  }
  return total;
}

}  // namespace cukiln::test
