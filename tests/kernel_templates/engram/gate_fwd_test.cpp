#include <cukiln/ops/engram.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kGateForward = "engram.engram_gate_fwd";

TEST(EngramGateForward, ReferenceLeavesOutTheResidualOnRequest) {
  const HostCase results = HostCase(kGateForward, "num_tokens=1 hidden=8 add_residual=false").expected();
  EXPECT_NEAR(results["output"].get(0, 2, 5), results["gate_score"].get(0, 2) * results["v"].get(0, 5), 0.01);
}

TEST(EngramGateForward, RefusesAHiddenSizeOffEight) {
  EXPECT_TRUE(refuses(kGateForward, "hidden=100", {"hidden is 100", "8"}));
}

using EngramGateForwardGpu = GpuTest;

TEST_F(EngramGateForwardGpu, IsRightAtEveryHiddenSize) {
  sweep_hidden(kGateForward, "num_tokens=9", {8, 248, 512, 2048, 2560, 4104, 7168});
}

TEST_F(EngramGateForwardGpu, GivesAZeroKeyTheGateOfTheClamp) {
  const HostCase inputs(kGateForward, "num_tokens=2 hidden=1000");
  fill_with(inputs.view("k"), 0);
  const HostCase results = results_of(inputs);
  EXPECT_FLOAT_EQ(results["gate_score"].get(1, 3), 0.50025F);
  EXPECT_TRUE(is_finite(results.view("output")));
}

TEST_F(EngramGateForwardGpu, TakesItsOptions) {
  NamedTensors t(kGateForward, "num_tokens=5 hidden=8 hc_mult=3 eps=0.25 clamp_value=0.5 add_residual=false");
  engram::engram_gate_fwd(runtime(), nullptr, {t["hidden_states"], t["k"], t["v"], t["weight_fused"]},
                          {.eps = 0.25, .clamp_value = 0.5, .add_residual = false}, t["output"],
                          {t["dot"], t["gate_score"], t["rstd_x"], t["rstd_k"]});
  EXPECT_TRUE(t.are_right());
}

}  // namespace
}  // namespace cukiln::test
