#include "cache/maintenance.hpp"

#include <algorithm>
#include <tuple>

#include "cache/key_lock.hpp"

namespace cukiln::cache {
namespace {

void note_failure(PruneReport& report, const Error& error) {
  if (report.failures++ == 0) report.first_failure = error.what();
}

bool remove_file(const Folder& folder, const std::string& path, PruneReport& report) {
  if (folder.files().unlink(path) == 0 || errno == ENOENT) return true;
  note_failure(report, file_error("remove", path));
  return false;
}

/// Taking a lock and letting go removes its file, and is the only safe way to.
bool remove_unheld_lock(const Folder& folder, const Digest& key, PruneReport& report) {
  try {
    return KeyLock::try_acquire(folder, key).has_value();
  } catch (const Error& error) {
    // Where there are no locks, the attempt fails and still removes the file.
    struct stat left {};
    bool gone = folder.files().lstat(folder.lock_path(key), left) != 0;
    if (!gone) note_failure(report, error);
    return gone;
  }
}

bool is_older(const StoredFile& file, Clock::time_point now, std::chrono::seconds age) {
  // An age of zero takes in files from a host whose clock runs ahead, too.
  return age.count() == 0 || std::chrono::duration_cast<std::chrono::seconds>(now - file.modified) >= age;
}

/// Removing by name could take a good entry that was published since the check. So the file is moved aside,
/// checked again there, and put back unless it is still damaged.
bool remove_if_damaged(const Folder& folder, const Digest& key) {
  FileSystem& files = folder.files();
  std::string path = folder.entry_path(key);
  std::string aside = temporary_path(path);
  if (files.rename(path, aside) != 0) return errno == ENOENT;
  EntryState state = read_entry_file(folder, aside, key, ReadPurpose::inspection).state;
  if (state == EntryState::damaged || state == EntryState::absent || files.rename(aside, path) != 0) {
    files.unlink(aside);
  }
  return state != EntryState::unreadable;
}

}  // namespace

PruneReport prune(const Folder& folder, const PruneRules& rules) {
  PruneReport report;
  std::vector<StoredFile> entries;
  Clock::time_point now = Clock::now();
  folder.scan([&](const StoredFile& file, const std::string& path) {
    if (file.kind == FileKind::entry) {
      entries.push_back(file);
      report.kept_bytes += file.bytes;
    } else if (file.kind == FileKind::lock) {
      // Whether a lock is held shows only by trying it, which a dry run must not do.
      report.leftovers += !rules.dry_run && remove_unheld_lock(folder, file.key, report);
    } else if (is_older(file, now, rules.temporary_age)) {
      report.leftovers += rules.dry_run || remove_file(folder, path, report);
    }
  });

  auto recency = [&](const StoredFile& file) { return std::tuple(file.key == rules.newest, file.modified); };
  std::sort(entries.begin(), entries.end(), [&](auto& a, auto& b) { return recency(a) < recency(b); });
  bool too_large = rules.max_bytes && report.kept_bytes > *rules.max_bytes;
  std::uint64_t goal = too_large ? rules.keep_bytes.value_or(*rules.max_bytes) : report.kept_bytes;
  for (const StoredFile& file : entries) {
    if (report.kept_bytes <= goal && !(rules.max_age && is_older(file, now, *rules.max_age))) break;
    if (!rules.dry_run && !remove_file(folder, folder.entry_path(file.key), report)) continue;
    report.removed.push_back(file);
    report.removed_bytes += file.bytes;
    report.kept_bytes -= file.bytes;
  }
  report.kept = entries.size() - report.removed.size();
  return report;
}

PruneReport clear(const Folder& folder) {
  constexpr std::chrono::seconds any_age{0};
  PruneReport report = prune(folder, {.max_age = any_age, .temporary_age = any_age});
  struct stat ledger {};
  if (folder.files().lstat(folder.ledger_path(), ledger) == 0)
    remove_file(folder, folder.ledger_path(), report);
  return report;
}

VerifyReport verify(const Folder& folder, bool repair) {
  VerifyReport report;
  folder.scan([&](const StoredFile& file, const std::string& path) {
    if (file.kind != FileKind::entry) return;
    EntryFile read = read_entry_file(folder, path, file.key, ReadPurpose::inspection);
    if (read.state == EntryState::absent) return;
    report.bytes += file.bytes;
    if (read.state == EntryState::good || read.state == EntryState::newer_format) {
      ++(read.state == EntryState::good ? report.good : report.newer_format);
      return;
    }
    bool removed = repair && read.state == EntryState::damaged && remove_if_damaged(folder, file.key);
    report.damage.push_back({file.key, std::move(read.problem), removed});
  });
  std::sort(report.damage.begin(), report.damage.end(), [](auto& a, auto& b) { return a.key < b.key; });
  return report;
}

}  // namespace cukiln::cache
