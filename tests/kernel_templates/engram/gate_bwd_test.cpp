#include <cmath>
#include <cukiln/ops/engram.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kGateBackward = "engram.engram_gate_bwd";

TEST(EngramGateBackward, RefusesZeroPartials) {
  EXPECT_TRUE(refuses(kGateBackward, "num_partials=0", {"num_partials is 0"}));
}

using EngramGateBackwardGpu = GpuTest;

TEST_F(EngramGateBackwardGpu, IsRightAtEveryHiddenSize) {
  sweep_hidden(kGateBackward, "num_tokens=9 num_partials=2", {8, 2048, 2560, 4096, 6144, 7168, 8192});
}

TEST_F(EngramGateBackwardGpu, StaysFiniteAtAZeroDotWithoutAClamp) {
  const HostCase inputs(kGateBackward, "num_tokens=3 hidden=1000 num_partials=2 clamp_value=0");
  fill_with(inputs.view("dot"), 0);
  const HostCase results = results_of(inputs);
  for (const char* name : {"grad_hidden_states", "grad_k", "grad_w_partial"})
    EXPECT_TRUE(is_finite(results.view(name))) << name;
}

TEST_F(EngramGateBackwardGpu, TakesItsOptions) {
  NamedTensors t(kGateBackward,
                 "num_tokens=9 hc_mult=8 hidden=264 num_partials=5 clamp_value=0.5 add_residual=false");
  engram::engram_gate_bwd(
      runtime(), nullptr, t["grad_out"], {t["hidden_states"], t["k"], t["v"], t["weight_fused"]},
      {t["dot"], t["gate_score"], t["rstd_x"], t["rstd_k"]}, {.clamp_value = 0.5, .add_residual = false},
      {t["grad_hidden_states"], t["grad_k"], t["grad_v"], t["grad_w_partial"]});
  EXPECT_TRUE(t.are_right());
}

TEST(EngramImageTokensGpu, PassTheirGradientWhateverWasSaved) {
  CUKILN_SKIP_WITHOUT_GPU();
  const HostCase inputs("engram.engram_gate_bwd",
                        "num_tokens=20 hidden=264 num_partials=3 has_image_token_mask=true");
  inputs["image_token_mask"].set(1, 7);
  for (const char* saved : {"dot", "gate_score", "rstd_x", "rstd_k"}) inputs[saved].set(NAN, 7, 1);
  inputs["k"].set(NAN, 7, 1, 0);
  EXPECT_TRUE(matches_reference(inputs));
  const HostCase results = results_of(inputs);
  EXPECT_EQ(results["grad_hidden_states"].get(7, 1, 0), inputs["grad_out"].get(7, 1, 0));
  EXPECT_EQ(results["grad_k"].raw<std::uint16_t>(7, 1, 0), 0);
}

}  // namespace
}  // namespace cukiln::test
