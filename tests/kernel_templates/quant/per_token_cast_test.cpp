#include <cukiln/ops/quant.hpp>

#include "tests/support/operations.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPerTokenCast = "quant.per_token_cast";

TEST(PerTokenCast, ReferenceGivesAZeroBlockTheFloorScale) {
  const HostCase inputs(kPerTokenCast, "num_tokens=1 hidden=128");
  host::Random::fill(inputs.view("x"), [] { return 0.0; });
  EXPECT_EQ(inputs.expected()["out_sf"].raw<std::uint32_t>(0, 0), 0x346FACADU);
}

TEST(PerTokenCast, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kPerTokenCast, "num_per_channels=48", {"num_per_channels is 48", "16, 32, 64, 128"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "use_packed_ue8m0=true", {"round_sf"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "dtype=i32", {"dtype is i32", "bf16"}));
}

using PerTokenCastGpu = GpuTest;

TEST_F(PerTokenCastGpu, IsExactAtFullSize) {
  EXPECT_TRUE(matches_reference(HostCase(kPerTokenCast, "num_tokens=4001 hidden=7168")));
}

}  // namespace
}  // namespace cukiln::test
