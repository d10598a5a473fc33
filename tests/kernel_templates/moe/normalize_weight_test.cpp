#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kNormalize = "moe.normalize_weight";

TEST(NormalizeWeight, ReferenceSumsFromTheLeft) {
  const HostCase inputs(kNormalize, "num_tokens=3 num_topk=3");
  set_values(inputs, "topk_weights", {1, 0x1p-24, 0x1p-24, 0x1p-24, 0x1p-24, 1, 0, 0, 0});
  const HostCase results = inputs.expected();
  EXPECT_EQ(results["denominator"].get(0), 1.0F);
  EXPECT_EQ(results["denominator"].get(1), 1 + 0x1p-23F);
  EXPECT_EQ(results["denominator"].get(2), 1e-20F);
}

using NormalizeWeightGpu = GpuTest;

TEST_F(NormalizeWeightGpu, IsExactOnZerosAndSubnormalsFromItsFunction) {
  for (const int slots : {1, 6, 17}) {
    const HostCase inputs(kNormalize, concat("num_tokens=4001 num_topk=", slots));
    draw_from(inputs, "topk_weights", {0, 0, -0.0, 1e-42, 0x1p-24, 1, 0.3});
    DeviceCase device(runtime(), inputs);
    moe::normalize_weight(runtime(), nullptr, view_of(device, "topk_weights"), view_of(device, "denominator"),
                          view_of(device, "normalized_weights"));
    EXPECT_TRUE(passes(device.check(inputs.expected()))) << slots;
  }
}

}  // namespace
}  // namespace cukiln::test
