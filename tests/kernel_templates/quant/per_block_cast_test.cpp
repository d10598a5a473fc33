#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPerBlockCast = "quant.per_block_cast";

TEST(PerBlockCast, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kPerBlockCast, "block_size=16x128", {"block_size is 16x128", "32, 64 or 128"}));
  EXPECT_TRUE(refuses(kPerBlockCast, "fmt=e5m6", {"e4m3, e2m1"}));
}

using PerBlockCastGpu = GpuTest;

TEST_F(PerBlockCastGpu, IsExactForEveryBlock) {
  for (const std::string block : {"32x32", "32x128", "128x32", "64x64", "128x128"}) {
    for (const std::string rest : {" num_tokens=300", " num_tokens=100 dtype=f32"}) {
      const HostCase inputs(kPerBlockCast, detail::concat("hidden=600 block_size=", block, rest));
      EXPECT_TRUE(matches_reference(with_non_finite_values(inputs))) << block << rest;
    }
  }
}

TEST_F(PerBlockCastGpu, FunctionsPassTheirOptions) {
  const std::string shape = "num_tokens=70 hidden=320 block_size=32x128 ";
  EXPECT_TRUE(function_matches_reference(
      HostCase(kPerBlockCast, shape + "fmt=e2m1" + kPackedScales), [](auto tensor) {
        quant::per_block_cast(runtime(), nullptr, tensor("x"), {quant::e2m1, {32, 128}, true, true, true},
                              tensor("out"), tensor("out_sf"));
      }));
  EXPECT_TRUE(function_matches_reference(HostCase(kPerBlockCast, shape + "sf_only=true"), [](auto tensor) {
    quant::per_block_cast_with_sf_only(runtime(), nullptr, tensor("x"), {.block_size = {32, 128}},
                                       tensor("out_sf"));
  }));
  EXPECT_TRUE(
      function_matches_reference(HostCase(kPerBlockCast, shape + "precomputed_sf=true"), [](auto tensor) {
        quant::per_block_cast_with_precomputed_sf(runtime(), nullptr, tensor("x"), tensor("sf"),
                                                  {.block_size = {32, 128}}, tensor("out"));
      }));
}

}  // namespace
}  // namespace cukiln::test
