#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kTopkGate = "moe.topk_gate";

TEST(TopkGate, ReferenceBreaksTiesByIndexAndRanksNanLast) {
  const HostCase inputs(kTopkGate, "num_tokens=1 num_experts=6 num_topk=6");
  set_values(inputs, "scores", {NAN, -0.0, 2, 0.0, -INFINITY, 2});
  EXPECT_EQ(ids_of(inputs.expected(), "topk_idx"), (Ids{2, 5, 1, 3, 0, 4}));
}

TEST(TopkGate, RefusesMoreSlotsThanExperts) {
  EXPECT_TRUE(refuses(kTopkGate, "num_experts=4 num_topk=5", {"num_topk is 5", "4 experts"}));
}

using TopkGateGpu = GpuTest;

TEST_F(TopkGateGpu, OrdersTiesNansAndInfinities) {
  for (const auto& [experts, topk] : {std::pair{16, 16}, {108, 6}, {256, 8}, {1024, 32}, {70, 70}}) {
    const HostCase inputs(kTopkGate, concat("num_tokens=200 num_experts=", experts, " num_topk=", topk));
    for (const std::vector<double>& values : {kAwkwardScores, {NAN}, {-INFINITY}, {0.5}}) {
      draw_from(inputs, "scores", values);
      EXPECT_TRUE(matches_reference(inputs)) << experts << " experts";
    }
  }
}

TEST_F(TopkGateGpu, RunsFromItsFunction) {
  const HostCase inputs(kTopkGate, "num_tokens=4001");
  DeviceCase device(runtime(), inputs);
  moe::topk_gate(runtime(), nullptr, view_of(device, "scores"), 8, view_of(device, "topk_idx"));
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

}  // namespace
}  // namespace cukiln::test
