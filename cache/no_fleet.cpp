#include <cukiln/error.hpp>

#include "cache/fleet.hpp"

namespace cukiln::cache {

std::unique_ptr<FleetTier> FleetTier::open(std::string_view /*url*/, const std::string& /*secret*/,
                                           Tally& /*tally*/) {
  throw Error(ErrorCode::invalid_argument,
              "CUKILN_REMOTE is set, but this cuKiln was built with CUKILN_FLEET=OFF");
}

}  // namespace cukiln::cache
