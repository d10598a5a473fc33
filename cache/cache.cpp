#include "cache/cache.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "cache/bundle_set.hpp"
#include "cache/disk_store.hpp"
#include "cache/explain.hpp"
#include "cache/fleet.hpp"

namespace cukiln::cache {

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

/// The steps of one search below the bundles. It holds the locks that they win.
class Cache::Search {
 public:
  Search(Cache& cache, const Query& query, const Digest& key)
      : disk_(*cache.disk_),
        fleet_(cache.fleet_.get()),
        query_(query),
        key_(key),
        wait_(cache.lock_timeout_, query.poll, *cache.tally_) {}

  std::optional<Found> on_disk() {
    candidate_ = disk_.find(key_, query_.accept);
    if (candidate_.file.state != EntryState::good) return std::nullopt;
    return Found{std::move(candidate_.file.entry), Origin::disk};
  }

  /// Each tier is searched again after its lock is won, since the last holder may have just published.
  std::optional<Found> on_disk_after_others() {
    disk_.count_miss(candidate_.file);
    for (bool busy = true; busy;) {
      DiskStore::Turn turn = disk_.try_lock(key_);
      if (turn.lock) lock_.emplace(std::move(*turn.lock));
      busy = turn.busy && wait_.go_on();
      if (std::optional<Found> found = on_disk()) return found;
    }
    if (candidate_.file.state == EntryState::unreadable) disk_.fault(candidate_.file.problem);
    return std::nullopt;
  }

  std::optional<Found> in_fleet() {
    if (fleet_ == nullptr) return std::nullopt;
    request_ = fleet_->request(key_, query_.accept);
    std::optional<Entry> entry = request_->find();
    for (bool busy = query_.compile != nullptr; busy && !entry; entry = request_->find())
      busy = request_->must_wait() && wait_.go_on();
    if (!entry) return std::nullopt;
    if (!query_.compile) disk_.count_miss(candidate_.file);
    entry->key = candidate_.key;
    disk_.publish(entry->key, encode(*entry));
    return Found{std::move(*entry), Origin::remote};
  }

  Found compiled() {
    Entry entry = query_.compile();
    entry.key = candidate_.key;
    try {
      if (entry.vouched) disk_.publish(entry.key, encode(entry));
      if (entry.vouched && request_) request_->publish(entry);
    } catch (const Error& too_large) {
      disk_.fault(too_large.what());
    }
    return {std::move(entry), Origin::compiled};
  }

  /// The miss is counted when the caller searches again, to compile.
  std::nullopt_t nothing() {
    if (!candidate_.file.problem.empty()) disk_.fault(candidate_.file.problem);
    return std::nullopt;
  }

 private:
  DiskStore& disk_;
  FleetTier* fleet_;
  const Query& query_;
  Digest key_;
  Wait wait_;
  Candidate candidate_;
  std::optional<KeyLock> lock_;
  std::unique_ptr<FleetRequest> request_;
};

// The order of the tiers. Memory stands before them, in runtime/lookup/resolver.cpp.
std::optional<Found> Cache::search(const Query& query) {
  for (const Query::Key& make_key : query.bundle_keys) {
    const std::optional<Digest> request_key = make_key();
    if (auto found = request_key ? find_in_bundles(*request_key, query.accept_bundled) : std::nullopt)
      return found;
  }
  const std::optional<Digest> key = query.key ? query.key() : std::nullopt;
  if (!key) return std::nullopt;

  Search search(*this, query, *key);
  if (auto found = search.on_disk()) return found;
  if (auto found = query.compile ? search.on_disk_after_others() : std::nullopt) return found;
  if (auto found = search.in_fleet()) return found;
  if (query.compile) return search.compiled();
  return search.nothing();
}

Cache::Cache(CacheOptions options)
    : lock_timeout_(options.lock_timeout), tally_(std::make_unique<Tally>(std::move(options.on_fault))) {
  FileSystem& files = options.files != nullptr ? *options.files : FileSystem::real();
  bundles_ = std::make_unique<BundleSet>(files, std::move(options.bundles), *tally_);
  disk_ = std::make_unique<DiskStore>(files, std::move(options.dir), options.max_bytes, *tally_);
  if (!options.remote.empty()) fleet_ = FleetTier::open(options.remote, options.remote_key, *tally_);
}

Cache::~Cache() = default;

std::optional<Found> Cache::find_in_bundles(const Digest& request_key, const Accept& accept) {
  auto entry = bundles_->find(request_key, accept);
  if (!entry) return std::nullopt;
  return Found{std::move(*entry), Origin::bundle};
}

void Cache::seed_fleet(const Digest& key, const Entry& entry, const Accept& accept) {
  if (!fleet_) return;
  const std::unique_ptr<FleetRequest> request = fleet_->request(key, accept);
  if (!request->find()) request->publish(entry);
}

std::string Cache::explain_miss(const Inputs& inputs) {
  return describe(nearest_entry(disk_->files(), disk_->dir(), bundles_->paths(), inputs));
}

void Cache::add_counters(Counters& totals) const { tally_->add_to(totals); }

}  // namespace cukiln::cache
