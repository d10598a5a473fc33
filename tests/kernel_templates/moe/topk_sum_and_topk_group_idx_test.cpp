#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kTopkGroups = "moe.topk_sum_and_topk_group_idx";

TEST(TopkGroups, ReferenceCountsARepeatedMaximumTwice) {
  const HostCase inputs(kTopkGroups, "num_tokens=1 num_groups=3 group_size=3 num_topk_groups=3");
  set_values(inputs, "scores", {5, 0, 0, 3, 3, -9, 4, 1, 1});
  EXPECT_EQ(ids_of(inputs.expected(), "topk_group_idx"), (Ids{1, 0, 2}));
}

TEST(TopkGroups, RefusesImpossibleSettings) {
  EXPECT_TRUE(refuses(kTopkGroups, "num_topk_groups=9", {"num_topk_groups is 9", "8 groups"}));
  EXPECT_TRUE(refuses(kTopkGroups, "group_size=1", {"num_topk_sum is 2"}));
  EXPECT_TRUE(refuses(kTopkGroups, "num_groups=33", {"num_groups is 33", "32"}));
}

using TopkGroupsGpu = GpuTest;

TEST_F(TopkGroupsGpu, OrdersTiesNansAndInfinities) {
  for (const char* shape :
       {"num_groups=8 group_size=32", "num_groups=12 group_size=6", "num_groups=32 group_size=2"}) {
    const HostCase inputs(kTopkGroups, concat("num_tokens=200 ", shape));
    draw_from(inputs, "scores", kAwkwardScores);
    EXPECT_TRUE(matches_reference(inputs)) << shape;
  }
}

TEST_F(TopkGroupsGpu, RunsFromItsFunction) {
  const HostCase inputs(kTopkGroups, "num_tokens=4001");
  DeviceCase device(runtime(), inputs);
  moe::topk_sum_and_topk_group_idx(runtime(), nullptr, view_of(device, "scores"), 2, 4,
                                   view_of(device, "topk_group_idx"));
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

}  // namespace
}  // namespace cukiln::test
