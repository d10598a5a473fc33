#include "cache/disk_store.hpp"

#include <algorithm>
#include <thread>

#include "cache/bytes.hpp"
#include "cache/maintenance.hpp"

namespace cukiln::cache {
namespace {

constexpr std::uint64_t survey_interval_seconds = std::uint64_t{24} * 60 * 60;
constexpr std::chrono::seconds ledger_patience{2};

/// The folder's running size, which spares each publish a scan. It is only a hint of when to scan: a missing
/// or torn one calls for a scan, and so does a day's drift from killed writers and copied-in files.
struct Ledger {
  std::uint64_t bytes = 0;
  std::uint64_t surveyed_at = 0;

  static Ledger read(const File& file) {
    std::string stored = file.read(0, sizeof(Ledger));
    if (stored.size() != sizeof(Ledger)) return {};
    return {load<std::uint64_t>(stored), load<std::uint64_t>(stored, sizeof bytes)};
  }

  void write(File& file) const {
    std::string stored;
    append(stored, bytes);
    append(stored, surveyed_at);
    file.write(0, stored);
  }
};

/// False when its holder is slow or stopped. Without locks the ledger may drift, which the daily scan mends.
bool wait_for_ledger(File& file) {
  auto deadline = std::chrono::steady_clock::now() + ledger_patience;
  while (file.try_lock() == LockState::busy) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

}  // namespace

Candidate DiskStore::find(const Digest& key, const Accept& accept) const {
  try {
    auto place = Folder::open(files_, dir_);
    return place ? find_candidate(*place, key, accept, ReadPurpose::hit) : Candidate{{}, key};
  } catch (const Error& error) {
    return {{EntryState::unreadable, {}, error.what()}, key};
  }
}

void DiskStore::count_miss(const EntryFile& miss) {
  tally_.add(miss.state == EntryState::damaged        ? &Counters::misses_damaged
             : miss.state == EntryState::newer_format ? &Counters::misses_newer_format
             : miss.state == EntryState::unreadable   ? &Counters::misses_unreadable
                                                      : &Counters::misses_absent);
  if (!miss.problem.empty()) fault(miss.problem);
}

void DiskStore::fault(const std::string& problem) {
  tally_.fault(&Counters::disk_faults, "disk cache: " + problem + " (kernels are compiled where it fails)");
}

DiskStore::Turn DiskStore::try_lock(const Digest& key) {
  try {
    auto lock = KeyLock::try_acquire(Folder::create(files_, dir_), key);
    bool busy = !lock;
    return {busy, std::move(lock)};
  } catch (const Error& error) {
    fault(error.what());
    return {};
  }
}

void DiskStore::publish(const Digest& key, std::string_view bytes) {
  if (max_bytes_ != 0 && bytes.size() > max_bytes_) {
    return fault("an entry of " + std::to_string(bytes.size()) +
                 " bytes is larger than CUKILN_CACHE_MAX_SIZE, " + std::to_string(max_bytes_));
  }
  try {
    Folder place = Folder::create(files_, dir_);
    EntryFile old = read_entry_file(place, key, ReadPurpose::inspection);
    if (old.state == EntryState::newer_format) return;
    if (old.state == EntryState::unreadable) fault(old.problem);
    place.make_shard(key);
    replace_file(files_, place.entry_path(key), {bytes}, place.file_mode());
    keep_within_limit(place, key, bytes.size());
  } catch (const Error& error) {
    fault(error.what());
  }
}

void DiskStore::keep_within_limit(const Folder& place, const Digest& key, std::uint64_t bytes) {
  unrecorded_bytes_ += bytes;
  File file = File::open_or_create(files_, place.ledger_path(), place.file_mode());
  place.share_with_group(file.path());
  if (!wait_for_ledger(file)) return;

  Ledger ledger = Ledger::read(file);
  ledger.bytes += unrecorded_bytes_.exchange(0);
  auto now = static_cast<std::uint64_t>(Clock::to_time_t(Clock::now()));
  bool survey_due =
      std::max(now, ledger.surveyed_at) - std::min(now, ledger.surveyed_at) > survey_interval_seconds;
  if (survey_due || (max_bytes_ != 0 && ledger.bytes > max_bytes_)) {
    // Going a tenth below the limit makes scans rare.
    PruneRules rules{.keep_bytes = std::max(max_bytes_ - max_bytes_ / 10, bytes), .newest = key};
    if (max_bytes_ != 0) rules.max_bytes = max_bytes_;
    PruneReport report = prune(place, rules);
    tally_.add(&Counters::evictions, report.removed.size());
    if (report.failures != 0) fault(report.first_failure);
    ledger = {report.kept_bytes, now};
  }
  ledger.write(file);
}

}  // namespace cukiln::cache
