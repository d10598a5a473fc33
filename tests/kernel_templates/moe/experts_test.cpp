#include <cukiln/ops/moe.hpp>
#include <cukiln/testing/operations.hpp>

namespace cukiln::test {
namespace {

const std::string kSmallExperts = " hidden=136 intermediate=72 num_experts=6 num_topk=5 tile_m=64";

TEST(MoeExperts, RefusesSizesThatDoNotFitTogether) {
  EXPECT_TRUE(refuses("moe.experts", "hidden=100", {"hidden is 100", "8"}));
  EXPECT_TRUE(refuses("moe.experts", "has_shared_logits=true", {"shared_logits needs a shared expert"}));
  EXPECT_TRUE(refuses("moe.layer", "num_routed_experts=64", {"64 ids", "down_proj has 32"}));
  EXPECT_TRUE(refuses("moe.layer", "num_global_experts=64", {"32 ids", "expert_map has 64"}));
}

TEST(MoeExperts, NeedsLittleWorkspaceBeyondItsRows) {
  const kit::Operation& op = kit::find_operation("moe.experts");
  const kit::Values values = op.usual({{"num_tokens", "8192"}, {"num_experts", "256"}});
  const kit::Plan plan(op, values, Target::for_gpu(90), false);
  kit::Launches launches(plan, 132, {}, true);
  op.bind(kit::ShapeOnlyCall(op, values).call, launches);
  EXPECT_LE(launches.workspace_bytes(), std::size_t{8192} * 8 * (2304 + 1024) * 2 + (2 << 20));
}

using MoeExpertsGpu = GpuTest;

TEST_F(MoeExpertsGpu, DropsAndReportsBadIdsAndMapEntries) {
  // One launch groups the few tokens, and several the many.
  for (const char* tokens : {"num_tokens=9", "num_tokens=200"}) {
    for (const bool is_in_map : {false, true}) {
      const HostCase inputs("moe.experts", detail::concat(tokens, " num_global_experts=11", kSmallExperts));
      inputs["topk_idx"].set(is_in_map ? 4 : 11, 3, 2);
      if (is_in_map) inputs["expert_map"].set(6, 4);
      EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_index}) << tokens;
      EXPECT_TRUE(matches_reference(inputs)) << tokens;
    }
  }
}

TEST_F(MoeExpertsGpu, GivesZerosWhenEveryIdIsElsewhere) {
  for (const char* tokens : {"num_tokens=9", "num_tokens=200"}) {
    const HostCase inputs("moe.experts", detail::concat(tokens, " num_global_experts=11", kSmallExperts));
    host::Random::fill(inputs.view("expert_map"), [] { return -1; });
    EXPECT_TRUE(faults_of(inputs).empty());
    EXPECT_TRUE(passes(results_of(inputs).compare_with(inputs.expected(), true))) << tokens;
  }
}

TEST_F(MoeExpertsGpu, TheLayerIsOneCallInCpp) {
  const HostCase inputs("moe.layer",
                        "num_tokens=19 num_routed_experts=6 shared_intermediate=40" + kSmallExperts);
  EXPECT_TRUE(function_matches_reference(inputs, [](const auto& of) {
    const moe::RouterOptions router{.num_topk = 5};
    const moe::Experts experts{.gate_up_proj = of("gate_up_proj"),
                               .down_proj = of("down_proj"),
                               .shared_gate_proj = of("shared_gate_proj"),
                               .shared_up_proj = of("shared_up_proj"),
                               .shared_down_proj = of("shared_down_proj")};
    const DeviceBuffer workspace(
        moe::layer_workspace_bytes(runtime(), nullptr, of("x"), of("logits"), of("bias"), router, experts));
    moe::layer(runtime(), nullptr, of("x"), of("logits"), of("bias"), router, experts, of("out"),
               of("topk_idx"), of("topk_weights"), {workspace.data(), workspace.size()});
    synchronize(nullptr);
  }));
}

}  // namespace
}  // namespace cukiln::test
