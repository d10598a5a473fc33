#include <cukiln/error.hpp>

#include "cache/fleet.hpp"

namespace cukiln::cache {

constexpr const char* kNoFleet = "CUKILN_REMOTE is set, but this cuKiln was built with CUKILN_FLEET=OFF";

std::unique_ptr<FleetTier> FleetTier::open(std::string_view /*url*/, const std::string& /*secret*/,
                                           Tally& /*tally*/) {
  throw Error(ErrorCode::invalid_argument, kNoFleet);
}

FleetProbe probe_fleet(std::string_view /*url*/) { throw Error(ErrorCode::invalid_argument, kNoFleet); }

}  // namespace cukiln::cache
