#include <cmath>
#include <cukiln/ops/norm.hpp>
#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

constexpr const char *kForward = "norm.rms_fwd", *kBackward = "norm.rms_bwd";

TEST(RmsNorm, ReferenceNormalisesTheRoundedSum) {
  const HostCase inputs(
      kForward, "num_tokens=1 hidden=2 has_residual=true has_weight=false eps=0 out_scale=3 with_rstd=true");
  inputs["x"].set(256, 0, 0), inputs["x"].set(-255, 0, 1);
  inputs["residual"].set(0.5, 0, 0), inputs["residual"].set(-1, 0, 1);
  const HostCase expected = inputs.expected();
  EXPECT_EQ(expected["residual_out"].get(0, 0), 256);
  EXPECT_EQ(expected["rstd"].get(0), 1.0F / 256);
  EXPECT_EQ(expected["out"].get(0, 1), -3);
}

TEST(RmsNorm, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kForward, "hidden=16385", {"hidden is 16385", "16384"}));
  EXPECT_TRUE(
      refuses(kForward, "num_per_channels=32 mega_moe_block_m=192", {"mega_moe_sf needs", "round_sf"}));
  EXPECT_TRUE(refuses(kForward, "num_per_channels=32 use_packed_ue8m0=true", {"needs round_sf"}));
  EXPECT_TRUE(refuses(kBackward, "has_weight=false has_weight_grad_addend=true", {"needs weight"}));
}

using RmsNormGpu = GpuTest;

TEST_F(RmsNormGpu, IsRightAtManyWidths) {
  for (const char* operation : {kForward, kBackward}) {
    for (const int hidden : {1, 24, 257, 4096, 7168}) {
      EXPECT_TRUE(matches_reference(HostCase(operation, detail::concat("num_tokens=19 hidden=", hidden))))
          << operation << " " << hidden;
    }
  }
}

TEST_F(RmsNormGpu, KeepsANanInItsRowAndAZeroRowZero) {
  const HostCase inputs(kForward, "num_tokens=3 hidden=64");
  inputs["x"].set(NAN, 0, 5);
  for (int column = 0; column < 64; ++column) inputs["x"].set(0, 1, column);
  EXPECT_TRUE(matches_reference(inputs));
  const HostCase results = results_of(inputs);
  EXPECT_TRUE(std::isnan(results["out"].get(0, 63)) && std::isfinite(results["out"].get(2, 5)));
  EXPECT_EQ(results["out"].get(1, 5), 0);
}

TEST_F(RmsNormGpu, FunctionsPassTheirOptions) {
  EXPECT_TRUE(function_matches_reference(
      HostCase(kForward, "num_tokens=9 hidden=320 eps=0.5 out_scale=2 has_residual=true with_rstd=true"),
      [](auto tensor) {
        norm::rms_fwd(runtime(), nullptr, tensor("x"), tensor("weight"),
                      {.eps = 0.5, .out_scale = 2, .residual = tensor("residual")},
                      {.out = tensor("out"), .rstd = tensor("rstd"), .residual_out = tensor("residual_out")});
      }));
  EXPECT_TRUE(function_matches_reference(
      HostCase(kBackward, "num_tokens=9 hidden=320 out_scale=2 has_weight=false"), [](auto tensor) {
        norm::rms_bwd(runtime(), nullptr, tensor("grad_out"), tensor("x"), {}, tensor("rstd"),
                      {.out_scale = 2}, tensor("x_grad"), {});
      }));
}

}  // namespace
}  // namespace cukiln::test
