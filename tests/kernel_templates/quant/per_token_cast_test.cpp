#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPerTokenCast = "quant.per_token_cast";

TEST(PerTokenCast, ReferenceGivesAZeroBlockTheFloorScale) {
  for (const auto& [settings, bits] : {std::pair{"", 0x346FACAD},
                                       {"round_sf=true", 105 << 23},
                                       {"round_sf=true fmt=e2m1", 1 << 23},
                                       {"round_sf=true fmt=e5m6", 98 << 23}}) {
    const HostCase inputs(kPerTokenCast, std::string("num_tokens=1 hidden=128 ") + settings);
    fill_with(inputs.view("x"), 0);
    EXPECT_EQ(inputs.expected()["out_sf"].raw<std::int32_t>(0, 0), bits) << settings;
  }
}

TEST(PerTokenCast, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kPerTokenCast, "num_per_channels=48", {"num_per_channels is 48", "16, 32, 64, 128"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "use_packed_ue8m0=true", {"round_sf"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "dtype=i32", {"dtype is i32", "bf16"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "fmt=e2m1 hidden=7", {"hidden is 7", "even"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "fmt=e5m6 hidden=12", {"multiple of 8"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "fmt=e5m6 num_per_channels=128", {"e5m6 needs hidden"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "dtype=e4m3", {"x_block_size"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "x_block_size=32x32", {"dtype is bf16"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "precomputed_sf=true sf_only=true", {"one of them"}));
  EXPECT_TRUE(refuses(kPerTokenCast, "precomputed_sf=true" + kPackedScales, {"scales that are not packed"}));
}

using PerTokenCastGpu = GpuTest;

TEST_F(PerTokenCastGpu, IsExactAtFullWidth) {
  EXPECT_TRUE(matches_reference(HostCase(kPerTokenCast, "num_tokens=401 hidden=7168")));
}

TEST_F(PerTokenCastGpu, RequantisesFromAnyBlock) {
  for (const std::string settings : {"dtype=e4m3 x_block_size=128x1", "dtype=i8 x_block_size=3x24 fmt=e2m1",
                                     "dtype=e4m3 x_block_size=1x200 num_per_channels=200"}) {
    EXPECT_TRUE(matches_reference(HostCase(kPerTokenCast, "num_tokens=140 hidden=200 " + settings)))
        << settings;
  }
}

TEST_F(PerTokenCastGpu, KeepsNonFiniteValuesInTheirBlocks) {
  for (const std::string settings : {"", "fmt=e2m1 round_sf=true", "fmt=e5m6"}) {
    const HostCase inputs(kPerTokenCast, "num_tokens=4 hidden=256 " + settings);
    EXPECT_TRUE(matches_reference(with_non_finite_values(inputs))) << settings;
  }
}

TEST_F(PerTokenCastGpu, FunctionsPassTheirOptions) {
  const std::string shape = "num_tokens=9 hidden=320 num_per_channels=32 ";
  EXPECT_TRUE(function_matches_reference(
      HostCase(kPerTokenCast, shape + "dtype=e4m3 x_block_size=32x32 fmt=e2m1" + kPackedScales),
      [](auto tensor) {
        quant::per_token_cast(runtime(), nullptr, tensor("x"),
                              {quant::e2m1, 32, true, true, true, tensor("x_sf"), {{32, 32}}}, tensor("out"),
                              tensor("out_sf"));
      }));
  EXPECT_TRUE(function_matches_reference(HostCase(kPerTokenCast, shape + "sf_only=true"), [](auto tensor) {
    quant::per_token_cast_with_sf_only(runtime(), nullptr, tensor("x"), {.num_per_channels = 32},
                                       tensor("out_sf"));
  }));
  EXPECT_TRUE(
      function_matches_reference(HostCase(kPerTokenCast, shape + "precomputed_sf=true"), [](auto tensor) {
        quant::per_token_cast_with_precomputed_sf(runtime(), nullptr, tensor("x"), tensor("sf"),
                                                  {.num_per_channels = 32}, tensor("out"));
      }));
}

}  // namespace
}  // namespace cukiln::test
