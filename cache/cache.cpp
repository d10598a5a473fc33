#include "cache/cache.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "cache/bundle_set.hpp"
#include "cache/disk_store.hpp"
#include "cache/explain.hpp"
#include "cache/remote/remote_store.hpp"

namespace cukiln::cache {
namespace {

/// One request's patience with other processes' compiles.
class Wait {
 public:
  Wait(std::chrono::milliseconds limit, const std::function<void()>& poll, Tally& tally)
      : limit_(limit), poll_(poll), tally_(tally) {}

  /// Sleeps a little; false once the time is up.
  bool go_on() {
    auto before = std::chrono::steady_clock::now();
    auto waited = std::chrono::duration_cast<std::chrono::milliseconds>(before - start_);
    if (waited >= limit_) {
      if (!std::exchange(expired_, true)) tally_.add(&Counters::lock_timeouts);
      return false;
    }
    if (poll_) poll_();
    // Waiting in proportion adds at most an eighth to a short compile, and is gentle on a server in a long
    // one.
    using std::chrono::milliseconds;
    std::this_thread::sleep_for(std::clamp(waited / 8, milliseconds(1), milliseconds(50)));
    tally_.add(&Counters::wait_ns,
               std::chrono::nanoseconds(std::chrono::steady_clock::now() - before).count());
    return true;
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::milliseconds limit_;
  const std::function<void()>& poll_;
  Tally& tally_;
  bool expired_ = false;
};

}  // namespace

Cache::Cache(CacheOptions options)
    : lock_timeout_(options.lock_timeout), tally_(std::make_unique<Tally>(std::move(options.on_fault))) {
  FileSystem& files = options.files != nullptr ? *options.files : FileSystem::real();
  bundles_ = std::make_unique<BundleSet>(files, std::move(options.bundles), *tally_);
  disk_ = std::make_unique<DiskStore>(files, std::move(options.dir), options.max_bytes, *tally_);
  if (!options.remote.empty())
    remote_ = std::make_unique<RemoteStore>(options.remote, options.remote_key, *tally_);
}

Cache::~Cache() = default;

std::optional<Found> Cache::find_in_bundles(const Digest& request_key, const Accept& accept) {
  auto entry = bundles_->find(request_key, accept);
  if (!entry) return std::nullopt;
  return Found{std::move(*entry), Origin::bundle};
}

Found Cache::keep_from_fleet(Entry entry, const Digest& place) {
  entry.key = place;
  disk_->publish(place, encode(entry));
  return {std::move(entry), Origin::remote};
}

std::optional<Found> Cache::find(const Digest& key, const Accept& accept) {
  auto [file, place] = disk_->find(key, accept);
  if (file.state == EntryState::good) return Found{std::move(file.entry), Origin::disk};
  if (auto entry = remote_ ? RemoteStore::Request(*remote_, key, accept).find() : std::nullopt) {
    disk_->count_miss(file);
    return keep_from_fleet(std::move(*entry), place);
  }
  // The miss is counted when the caller goes on to find_or_compile.
  if (!file.problem.empty()) disk_->fault(file.problem);
  return std::nullopt;
}

Found Cache::find_or_compile(const Digest& key, const std::function<Entry()>& compile,
                             const std::function<void()>& poll, const Accept& accept) {
  Candidate on_disk = disk_->find(key, accept);
  EntryFile& file = on_disk.file;
  if (file.state == EntryState::good) return {std::move(file.entry), Origin::disk};
  disk_->count_miss(file);

  // Each tier is searched again after its lock is won, since the last holder may have just published.
  Wait wait(lock_timeout_, poll, *tally_);
  std::optional<KeyLock> lock;
  for (bool busy = true; busy;) {
    DiskStore::Turn turn = disk_->try_lock(key);
    if (turn.lock) lock.emplace(std::move(*turn.lock));
    busy = turn.busy && wait.go_on();
    on_disk = disk_->find(key, accept);
    if (file.state == EntryState::good) return {std::move(file.entry), Origin::disk};
    if (file.state == EntryState::unreadable && !busy) disk_->fault(file.problem);
  }

  std::optional<RemoteStore::Request> fleet;
  if (remote_) {
    fleet.emplace(*remote_, key, accept);
    std::optional<Entry> entry = fleet->find();
    for (bool busy = true; busy && !entry; entry = fleet->find()) busy = fleet->must_wait() && wait.go_on();
    if (entry) return keep_from_fleet(std::move(*entry), on_disk.key);
  }

  Entry entry = compile();
  entry.key = on_disk.key;
  try {
    if (entry.vouched) disk_->publish(entry.key, encode(entry));
    if (entry.vouched && fleet) fleet->publish(entry);
  } catch (const Error& too_large) {
    disk_->fault(too_large.what());
  }
  return {std::move(entry), Origin::compiled};
}

void Cache::seed_fleet(const Digest& key, const Entry& entry, const Accept& accept) {
  if (!remote_) return;
  RemoteStore::Request fleet(*remote_, key, accept);
  if (!fleet.find()) fleet.publish(entry);
}

std::string Cache::explain_miss(const Inputs& inputs) {
  return describe(nearest_entry(disk_->files(), disk_->dir(), bundles_->paths(), inputs));
}

void Cache::add_counters(Counters& totals) const { tally_->add_to(totals); }

}  // namespace cukiln::cache
