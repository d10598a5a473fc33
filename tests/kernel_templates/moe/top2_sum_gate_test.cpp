#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kGate = "moe.top2_sum_gate";
constexpr const char* kGateScorings[] = {"sigmoid", "sqrtsoftplus", "softmax"};

TEST(Top2SumGate, ReferenceKeepsTheBestGroupAndIgnoresBiasInWeights) {
  const HostCase inputs(
      kGate,
      "num_tokens=1 num_routed_experts=4 num_topk=2 num_groups=2 num_topk_groups=1 routed_scaling_factor=3");
  set_values(inputs, "logits", {0});
  set_values(inputs, "bias", {5, 0, 3, 4});
  const HostCase results = inputs.expected();
  EXPECT_EQ(ids_of(results, "topk_idx"), (Ids{3, 2}));
  EXPECT_EQ(results["topk_weights"].get(0, 0), 1.5F);
}

TEST(Top2SumGate, RefusesImpossibleSettings) {
  EXPECT_TRUE(refuses(kGate, "num_groups=8", {"num_topk_groups is 0"}));
  EXPECT_TRUE(refuses(kGate, "num_groups=4 num_topk_groups=5", {"num_topk_groups is 5"}));
  EXPECT_TRUE(refuses(kGate, "num_groups=7 num_topk_groups=2", {"num_groups is 7", "divisor"}));
  EXPECT_TRUE(refuses(kGate, "num_groups=64 num_topk_groups=4", {"at most 32 groups"}));
  EXPECT_TRUE(refuses(kGate, "num_groups=32 num_topk_groups=1 num_topk=9", {"hold only 8"}));
  EXPECT_TRUE(refuses(kGate, "use_shared_as_routed=true num_shared_experts=1 num_replicas=1",
                      {"to_physical_map has 1"}));
  EXPECT_TRUE(refuses(kGate, "has_fix_routing_mask=true", {"needs unmapped_topk_idx"}));
  EXPECT_TRUE(refuses(kGate, "num_ep_ranks=257", {"num_ep_ranks is 257"}));
}

using Top2SumGateGpu = GpuTest;

TEST_F(Top2SumGateGpu, GivesRowsOfNanDistinctIdsAndDisturbsNoOther) {
  for (const char* scoring : kGateScorings) {
    const HostCase clean(
        kGate, concat("num_tokens=64 num_groups=8 num_topk_groups=4 has_status=true scoring_func=", scoring));
    const HostCase spoiled(clean.call().operation(), clean.call().values);
    for (int token = 1; token < 64; token += 2) {
      for (int expert = 0; expert < 256; ++expert) {
        spoiled["logits"].set(kAwkwardScores[(token < 16 ? token / 2 : expert * token / 3) % 8], token,
                              expert);
      }
    }
    const HostCase wanted = results_of(clean);
    const HostCase found = results_of(spoiled);
    EXPECT_TRUE(rows_are_distinct(ids_of(found, "topk_idx"), 8, 256)) << scoring;
    EXPECT_EQ(status_of(wanted), 0);
    EXPECT_EQ(status_of(found), moe::non_finite_logit);
    for (int slot = 0; slot < 32 * 8; ++slot) {
      for (const char* tensor : {"topk_idx", "topk_weights"}) {
        ASSERT_EQ(found[tensor].get(slot / 8 * 2, slot % 8), wanted[tensor].get(slot / 8 * 2, slot % 8));
      }
    }
  }
}

TEST_F(Top2SumGateGpu, BreaksTiesByExpert) {
  for (const char* scoring : kGateScorings) {
    const HostCase inputs(kGate,
                          concat("num_tokens=99 num_groups=8 num_topk_groups=4 scoring_func=", scoring));
    draw_from(inputs, "logits",
              {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});
    set_values(inputs, "bias", {0});
    EXPECT_TRUE(matches_reference(inputs)) << scoring;
  }
}

TEST_F(Top2SumGateGpu, DropsAndReportsBadFixedIdsAndReplicas) {
  for (const char* tensor : {"unmapped_topk_idx", "logical_count", "to_physical_map"}) {
    const HostCase inputs(
        kGate, "num_replicas=3 has_fix_routing_mask=true has_unmapped_topk_idx=true has_status=true");
    draw_from(inputs, tensor, {1, 2, 3, -7, 300});
    EXPECT_TRUE(matches_reference(inputs)) << tensor;
    EXPECT_EQ(status_of(results_of(inputs)), moe::bad_index) << tensor;
  }
}

TEST_F(Top2SumGateGpu, ChoosesReplicasIn64BitsFromItsFunction) {
  const HostCase inputs(
      kGate, "num_tokens=190000 num_routed_experts=2 num_topk=2 num_replicas=7 ep_rank=1 num_ep_ranks=2");
  set_values(inputs, "logits", {1, -1});
  set_values(inputs, "logical_count", {7, 5});
  DeviceCase device(runtime(), inputs);
  moe::top2_sum_gate(runtime(), nullptr, view_of(device, "logits"), view_of(device, "bias"),
                     {.num_topk = 2,
                      .ep_rank = 1,
                      .num_ep_ranks = 2,
                      .to_physical_map = view_of(device, "to_physical_map"),
                      .logical_count = view_of(device, "logical_count")},
                     view_of(device, "topk_idx"), view_of(device, "topk_weights"));
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

}  // namespace
}  // namespace cukiln::test
