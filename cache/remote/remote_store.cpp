#include "cache/remote/remote_store.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>

#include <cukiln/error.hpp>

#include "cache/files.hpp"

namespace cukiln::cache {
namespace {

// With an expiry, entries can be evicted under Redis's volatile policies too.
constexpr std::string_view entry_lifetime_seconds = "2592000";
constexpr int beats_per_lease = 5;
constexpr std::size_t shortest_secret = 32;

}  // namespace

std::unique_ptr<FleetTier> FleetTier::open(std::string_view url, const std::string& secret, Tally& tally) {
  return std::make_unique<RemoteStore>(url, secret, tally);
}

RemoteStore::RemoteStore(std::string_view url, const std::string& secret, Tally& tally)
    : client_(RemoteAddress::parse(url)), signer_(secret), tally_(tally) {
  if (secret.empty()) {
    throw Error(ErrorCode::invalid_argument,
                "CUKILN_REMOTE is set and CUKILN_REMOTE_KEY is not; a cubin is code, so the fleet's entries "
                "must be signed with a shared secret");
  }
  if (secret.size() < shortest_secret) {
    throw Error(
        ErrorCode::invalid_argument,
        "CUKILN_REMOTE_KEY has fewer than 32 characters, so whoever can read the server could guess it; "
        "make one with `openssl rand -hex 32`");
  }
}

template <class Action>
void RemoteStore::attempt(const Action& action, bool despite_pause) {
  if (!despite_pause && std::chrono::steady_clock::now() < paused_until_.load()) return;
  try {
    action();
  } catch (const std::exception& error) {
    const RemoteAddress& address = client_.address();
    paused_until_ = std::chrono::steady_clock::now() + address.pause;
    tally_.fault(&Counters::remote_faults,
                 llvm::formatv("fleet server {0}: {1} (it is left alone for {2:F0} s)", address.name(),
                               error.what(), std::chrono::duration<double>(address.pause).count()));
  }
}

std::string RemoteStore::Request::name_of(const Digest& key) const {
  // Each secret has names of its own, so that fleets can share a server and a secret can be rotated.
  std::string fleet =
      llvm::toHex(llvm::StringRef(store_.signer_.sign("cukiln", "").substr(0, 4)), /*LowerCase=*/true);
  return "cukiln:" + fleet + ":" + key.hex();
}

Error RemoteStore::Request::lie(const std::string& problem) {
  needs_repair_ = true;
  return {ErrorCode::invalid_file, problem + " for key " + key_.hex()};
}

std::optional<Entry> RemoteStore::Request::fetch() {
  std::string name = name_of(place_);
  std::optional<std::string> stored = store_.client_.call({"GET", name});
  if (!stored) return std::nullopt;
  // Nothing is parsed before it is known to come from the fleet.
  std::optional<std::string_view> bytes = store_.signer_.verify(name, *stored);
  if (!bytes) throw lie("it holds an entry with a wrong signature");
  Entry entry;
  Verdict verdict = decode(*bytes, entry);
  newer_format_ = verdict == Verdict::newer_format;
  if (newer_format_) return std::nullopt;
  if (verdict != Verdict::good || entry.key != place_) throw lie("it holds a damaged entry");
  return entry;
}

std::optional<Entry> RemoteStore::Request::find() {
  for (std::uint32_t candidate = 0; candidate < max_candidates; ++candidate) {
    place_ = candidate_key(key_, candidate);
    std::optional<Entry> found;
    store_.attempt([&] { found = fetch(); });
    if (!found || !accept_ || accept_(*found)) return found;
  }
  return std::nullopt;
}

std::string RemoteStore::Request::next_lease_value() {
  return store_.signer_.sign(lease_name(), holder_id_ + std::to_string(beats_++));
}

bool RemoteStore::Request::must_wait() {
  bool wait = false;
  if (newer_format_) return wait;
  store_.attempt([&] {
    std::string name = lease_name();
    auto lifetime = store_.client_.address().lease;
    holder_id_ = unique_token() + ":";
    if (store_.client_.call(
            {"SET", name, next_lease_value(), "NX", "PX", std::to_string(lifetime.count())})) {
      heartbeat_ = std::jthread([this](const std::stop_token& stop) { renew_until_stopped(stop); });
      return;
    }

    // A live holder signs a new value at each beat, so a server cannot keep us waiting for nobody.
    std::optional<std::string> lease = store_.client_.call({"GET", name});
    if (lease && !store_.signer_.verify(name, *lease)) throw lie("it holds a lease with a wrong signature");
    auto now = std::chrono::steady_clock::now();
    if (std::string value = lease.value_or("none"); value != seen_lease_) {
      seen_lease_ = value;
      seen_at_ = now;
    }
    if (now - seen_at_ > lifetime + store_.client_.address().timeout)
      throw lie("it keeps a lease that nobody renews");
    wait = true;
  });
  return wait;
}

// Checking and then acting is not atomic, and needs no scripts on the server. Losing that race costs one
// repeated compile.
bool RemoteStore::Request::holds_lease() {
  std::optional<std::string> lease = store_.client_.call({"GET", lease_name()});
  auto value = lease ? store_.signer_.verify(lease_name(), *lease) : std::nullopt;
  return value && value->starts_with(holder_id_);
}

void RemoteStore::Request::renew_until_stopped(const std::stop_token& stop) {
  auto lifetime = store_.client_.address().lease;
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  while (!stopped.wait_for(lock, stop, lifetime / beats_per_lease, [&] { return stop.stop_requested(); })) {
    store_.attempt([&] {
      if (!holds_lease()) return;
      store_.client_.call(
          {"SET", lease_name(), next_lease_value(), "XX", "PX", std::to_string(lifetime.count())});
    });
  }
}

RemoteStore::Request::~Request() {
  if (!heartbeat_.joinable()) return;
  heartbeat_.request_stop();
  heartbeat_.join();
  store_.attempt([&] {
    if (holds_lease()) store_.client_.call({"DEL", lease_name()});
  });
}

void RemoteStore::Request::publish(Entry entry) {
  if (newer_format_) return;
  entry.key = place_;
  const std::string bytes = encode(entry);
  store_.attempt(
      [&] {
        std::string name = name_of(place_);
        store_.client_.call({"SET", name, store_.signer_.sign(name, bytes), "EX", entry_lifetime_seconds});
      },
      needs_repair_);
}

FleetProbe probe_fleet(std::string_view url) {
  RedisClient client(RemoteAddress::parse(url));
  FleetProbe probe{client.address().name(), {}};
  try {
    // Unlike PING, this needs the same rights and takes the same route through a cluster as a look-up.
    client.call({"GET", "cukiln:doctor"});
  } catch (const Error& error) {
    probe.failure = error.what();
  }
  return probe;
}

}  // namespace cukiln::cache
