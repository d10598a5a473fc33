// The fleet tier as the cache sees it. remote/ implements it, and a build can leave that out.
#pragma once

#include <memory>
#include <optional>

#include "cache/entry.hpp"
#include "cache/tally.hpp"

namespace cukiln::cache {

/// One request's dealings with the server. Faults go to the tally and are never thrown.
class FleetRequest {
 public:
  virtual ~FleetRequest() = default;

  virtual std::optional<Entry> find() = 0;
  /// Tries for the right to compile the key. True while a live process elsewhere has it.
  virtual bool must_wait() = 0;
  /// Stores it where the last `find` ended.
  virtual void publish(Entry entry) = 0;
};

class FleetTier {
 public:
  /// Throws invalid_argument for a malformed address or a short secret; touches nothing.
  static std::unique_ptr<FleetTier> open(std::string_view url, const std::string& secret, Tally& tally);
  virtual ~FleetTier() = default;

  /// `accept` outlives the result.
  virtual std::unique_ptr<FleetRequest> request(const Digest& key, const Accept& accept) = 0;
};

struct FleetProbe {
  std::string server;
  /// Empty if the server answered.
  std::string failure;
};

FleetProbe probe_fleet(std::string_view url);

}  // namespace cukiln::cache
