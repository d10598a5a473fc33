#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

TEST(CountIds, ReferencesCountRepeatsAndSkipEmptySlots) {
  const HostCase counting("moe.group_count", "num_tokens=2 num_topk=3 num_groups=3");
  set_values(counting, "group_idx", {2, 2, 0, -1, -1, -1});
  EXPECT_EQ(ids_of(counting.expected(), "out"), (Ids{1, 0, 2}));
  const HostCase loads("moe.aux_fi", "num_tokens=2 num_topk=3 num_experts=3 num_aux_topk=4");
  host::copy(counting.view("group_idx"), loads.view("topk_idx"));
  EXPECT_EQ(loads.expected()["out"].get(2), 0.75F);
}

using CountIdsGpu = GpuTest;

TEST_F(CountIdsGpu, CountsCrowdedIdsAndReportsBadOnes) {
  for (const int tokens : {1, 700, 1100, 2000, 9000, 100000}) {
    const HostCase inputs("moe.group_count",
                          concat("num_topk=6 num_groups=9 has_status=true num_tokens=", tokens));
    set_values(inputs, "group_idx", {8, 8, 8, 9, -1, -2, 0x1p32});
    EXPECT_TRUE(matches_reference(inputs)) << tokens;
    EXPECT_EQ(status_of(results_of(inputs)), moe::bad_index);
  }
}

TEST_F(CountIdsGpu, RunsFromItsFunctions) {
  const HostCase counting("moe.group_count", "num_tokens=30000 num_topk=6 num_groups=9");
  DeviceCase counts(runtime(), counting);
  moe::group_count(runtime(), nullptr, view_of(counts, "group_idx"), 9, view_of(counts, "out"),
                   counts.call().workspace);
  EXPECT_TRUE(passes(counts.check(counting.expected())));
  const HostCase weighing("moe.aux_fi", "num_tokens=30000 num_topk=6 num_experts=9 num_aux_topk=5");
  DeviceCase loads(runtime(), weighing);
  moe::aux_fi(runtime(), nullptr, view_of(loads, "topk_idx"), 9, 5, view_of(loads, "out"),
              loads.call().workspace);
  EXPECT_TRUE(passes(loads.check(weighing.expected())));
}

}  // namespace
}  // namespace cukiln::test
