// Bundles: many entries in one read-only file, indexed by request key. docs/deployment.md describes the
// format.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cache/entry.hpp"
#include "cache/output_file.hpp"

namespace cukiln::cache {

constexpr std::uint32_t bundle_format = 1;

/// Holds one descriptor and no index, so opening costs the same at any size. It never writes or locks, and
/// keeps serving the file that it opened if that is replaced. Thread-safe. Throws io when the file cannot be
/// read, and invalid_file when what it reads is damaged.
class Bundle {
 public:
  static Bundle open(const std::string& path, FileSystem& files = FileSystem::real());
  /// Tells a bundle from other kinds of file by its first 8 bytes.
  static bool starts_like_one(std::string_view first_bytes);

  const std::string& path() const { return file_.path(); }
  /// The number of entries.
  std::uint64_t size() const { return count_; }
  std::uint64_t bytes() const { return bytes_; }

  /// The first of the request's candidates that is accepted.
  std::optional<Entry> find(const Digest& request_key, const Accept& accept = {}) const;

  /// Visits each entry and its stored size, in the order of the index, checking every byte of the file on the
  /// way. Damage goes to `on_damage` if there is one, and the visit goes on.
  void for_each(const std::function<void(Entry&&, std::uint64_t bytes)>& visit,
                const std::function<void(const std::string& problem)>& on_damage = {}) const;

 private:
  struct Record;
  explicit Bundle(File file) : file_(std::move(file)) {}

  std::optional<Entry> find_in_index(const Digest& request_key) const;
  std::string read_index(std::uint64_t first, std::uint64_t count) const;
  Entry read_entry(const Record& record) const;

  File file_;
  std::uint64_t count_ = 0;
  std::uint64_t bytes_ = 0;
  Digest index_digest_;
};

/// The file depends only on the set of entries, not on their order or their logs. Not thread-safe.
class BundleWriter {
 public:
  static constexpr OutputKind output_kind{"a bundle", Bundle::starts_like_one, false};

  /// Of two entries for one request and the same files, that of the older NVRTC stays, since it loads on more
  /// drivers.
  void add(Entry entry);
  /// Adds all of another bundle; throws if any of it is damaged.
  void add(const Bundle& bundle);

  /// Whether every entry of a bundle that was added has stayed.
  bool has_kept(const Bundle& bundle) const;

  std::size_t size() const { return entries_.size(); }
  /// Replaces `path` atomically, as an OutputFile. Returns the file's size.
  std::uint64_t write(const std::string& path, FileSystem& files = FileSystem::real()) const;

 private:
  /// The NVRTC version and the encoded entry, by request key and what was read.
  std::map<std::pair<Digest, Digest>, std::pair<int, std::string>> entries_;
};

}  // namespace cukiln::cache
