#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kSwigluBackward = "quant.swiglu_backward_and_per_token_cast";

TEST(SwigluBackward, RefusesAGroupThatStraddlesTheHalves) {
  EXPECT_TRUE(refuses(kSwigluBackward, "hidden=192", {"hidden is 192", "multiple of num_per_channels"}));
}

TEST(SwigluBackward, ReferenceAgreesWithFiniteDifferences) {
  const HostCase inputs(kSwigluBackward, "num_tokens=1 hidden=32 num_per_channels=32");
  const HostCase results = inputs.expected();
  const auto x = quant::reference::dequantised(inputs.view("x"), inputs.view("x_sf"), {1, 32});
  const double weight =
      static_cast<const float*>(inputs.view("weight").data)[inputs["pos_to_token_topk"].raw<int>(0)];
  const auto silu = [](double gate) { return gate / (1 + std::exp(-gate)); };
  for (int column = 0; column < 32; ++column) {
    const double incoming = weight * inputs["grad_out"].get(0, column);
    const double slope = (silu(x(0, column) + 1e-6) - silu(x(0, column) - 1e-6)) / 2e-6;
    const double by_gate = incoming * slope * x(0, 32 + column);
    const double by_linear = incoming * silu(x(0, column));
    EXPECT_NEAR(results["x_grad"].get(0, column), by_gate, std::fabs(by_gate) / 128);
    EXPECT_NEAR(results["x_grad"].get(0, 32 + column), by_linear, std::fabs(by_linear) / 128);
  }
}

using SwigluBackwardGpu = GpuTest;

TEST_F(SwigluBackwardGpu, ZeroesWeightsThatNoRowOwns) {
  const HostCase inputs(kSwigluBackward, "num_tokens=40 hidden=128 num_routed_tokens=5");
  host::Random random(9);
  random.fill_integers(inputs.view("pos_to_token_topk"), -3, 40);
  random.fill_integers(inputs.view("token_topk_to_pos"), -3, 50);
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_F(SwigluBackwardGpu, FunctionPassesItsOptions) {
  const HostCase inputs(
      kSwigluBackward, "num_tokens=131 hidden=7168 num_per_channels=32 round_sf=true swiglu_clamp_value=0.3");
  EXPECT_TRUE(function_matches_reference(inputs, [](auto tensor) {
    quant::swiglu_backward_and_per_token_cast(
        runtime(), nullptr,
        {tensor("x"), tensor("x_sf"), tensor("grad_out"), tensor("weight"), tensor("pos_to_token_topk"),
         tensor("token_topk_to_pos")},
        {32, true, 0.3},
        {tensor("out"), tensor("x_grad_fp8"), tensor("x_grad_sf"), tensor("x_grad"), tensor("weight_grad")});
  }));
}

}  // namespace
}  // namespace cukiln::test
