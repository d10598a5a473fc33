#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kUnique = "moe.inplace_unique_group_indices";

TEST(UniqueGroupIndices, ReferenceKeepsTheFirstOfEachIdAndAllNegatives) {
  const HostCase inputs(kUnique, "num_tokens=1 num_topk=8");
  set_values(inputs, "group_indices", {3, -5, 3, 0, -5, 3, 8, 0});
  EXPECT_EQ(ids_of(inputs.expected(), "group_indices"), (Ids{3, -5, -1, 0, -5, -1, -1, -1}));
}

using UniqueGroupIndicesGpu = GpuTest;

TEST_F(UniqueGroupIndicesGpu, DropsAndReportsBadIdsFromItsFunction) {
  for (const int slots : {1, 6, 17}) {
    const HostCase inputs(kUnique, concat("num_tokens=4001 has_status=true num_topk=", slots));
    draw_from(inputs, "group_indices", {0, 1, 7, 8, -1, -5, 0x1p32});
    DeviceCase device(runtime(), inputs);
    moe::inplace_unique_group_indices(runtime(), nullptr, view_of(device, "group_indices"), 8,
                                      view_of(device, "status"));
    EXPECT_TRUE(passes(device.check(inputs.expected()))) << slots;
    EXPECT_EQ(status_of(device.results()), moe::bad_index);
  }
}

}  // namespace
}  // namespace cukiln::test
