#pragma once

#include <atomic>
#include <condition_variable>
#include <cukiln/error.hpp>
#include <thread>

#include "cache/fleet.hpp"
#include "cache/remote/redis_client.hpp"
#include "cache/remote/signer.hpp"

namespace cukiln::cache {

/// The fleet tier. After any fault the server is left alone for a while, and until then every request is a
/// miss at once. Thread-safe.
class RemoteStore final : public FleetTier {
 public:
  RemoteStore(std::string_view url, const std::string& secret, Tally& tally);

  std::unique_ptr<FleetRequest> request(const Digest& key, const Accept& accept) override {
    return std::make_unique<Request>(*this, key, accept);
  }

  class Request final : public FleetRequest {
   public:
    Request(RemoteStore& store, const Digest& key, const Accept& accept)
        : store_(store), key_(key), accept_(accept), place_(key) {}
    Request(const Request&) = delete;
    Request& operator=(const Request&) = delete;
    /// Gives back the lease.
    ~Request() override;

    std::optional<Entry> find() override;
    bool must_wait() override;
    void publish(Entry entry) override;

   private:
    std::string name_of(const Digest& key) const;
    std::optional<Entry> fetch();
    std::string lease_name() const { return name_of(key_) + ":lease"; }
    std::string next_lease_value();
    bool holds_lease();
    void renew_until_stopped(const std::stop_token& stop);
    Error lie(const std::string& problem);

    RemoteStore& store_;
    Digest key_;
    const Accept& accept_;
    /// The key of the candidate that was looked at last.
    Digest place_;
    /// What the server holds for this key is false, so the true entry is written even during the pause.
    bool needs_repair_ = false;
    bool newer_format_ = false;

    std::string holder_id_;
    std::uint64_t beats_ = 0;
    std::jthread heartbeat_;

    /// Another holder's last heartbeat, and when it was first seen.
    std::string seen_lease_;
    std::chrono::steady_clock::time_point seen_at_;
  };

 private:
  /// Runs `action` unless the server is being left alone.
  template <class Action>
  void attempt(const Action& action, bool despite_pause = false);

  RedisClient client_;
  Signer signer_;
  Tally& tally_;
  std::atomic<std::chrono::steady_clock::time_point> paused_until_{};
};

}  // namespace cukiln::cache
