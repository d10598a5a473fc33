#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kSwigluForward = "quant.swiglu_forward_and_per_token_cast";

TEST(SwigluForward, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kSwigluForward, "num_per_channels=0", {"num_per_channels is 0", "hidden"}));
  EXPECT_TRUE(refuses(kSwigluForward, "counts_clamped=true", {"needs swiglu_clamp_value"}));
}

TEST(SwigluForward, RefusesScalarsOutOfRange) {
  for (const std::string name : {"swiglu_clamp_value", "sf_clamp_min"}) {
    const HostCase inputs(kSwigluForward, detail::concat("num_tokens=1 ", name, "=-1"));
    kit::Call call = inputs.call();
    EXPECT_TRUE(
        fails_with([&] { call.operation().complete(call); }, ErrorCode::invalid_argument, {name, "-1"}));
  }
}

using SwigluForwardGpu = GpuTest;

TEST_F(SwigluForwardGpu, IsRightAtManyWidths) {
  for (const int hidden : {8, 128, 1280, 3584, 40000}) {
    for (const int group : {128, hidden}) {
      const std::string settings =
          detail::concat("num_tokens=5 hidden=", hidden, " num_per_channels=", group);
      EXPECT_TRUE(matches_reference(HostCase(kSwigluForward, settings))) << settings;
    }
  }
}

TEST_F(SwigluForwardGpu, KeepsNonFiniteValuesInTheirBlocks) {
  const HostCase inputs(kSwigluForward, "num_tokens=4 hidden=256 round_sf=true");
  EXPECT_TRUE(matches_reference(with_non_finite_values(inputs)));
}

TEST_F(SwigluForwardGpu, FunctionPassesItsOptions) {
  const HostCase inputs(kSwigluForward,
                        "num_tokens=140 hidden=320 num_per_channels=64 weighted=true skips_padding=true "
                        "counts_clamped=true swiglu_clamp_value=0.3 sf_clamp_min=0.1" +
                            kPackedScales);
  EXPECT_TRUE(function_matches_reference(inputs, [](auto tensor) {
    quant::swiglu_forward_and_per_token_cast(
        runtime(), nullptr, tensor("x"),
        {64, tensor("pos_to_token_topk"), tensor("topk_weights"), tensor("pos_to_expert"), true, true, true,
         0.3, tensor("clamped_count"), 0.1},
        tensor("out"), tensor("out_sf"));
  }));
}

}  // namespace
}  // namespace cukiln::test
