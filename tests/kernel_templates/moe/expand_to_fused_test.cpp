#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kExpand = "moe.expand_to_fused";
constexpr const char* kExpandWithSf = "moe.expand_to_fused_with_sf";

TEST(ExpandToFused, ReferenceCopiesRowsAndZeroesPadding) {
  const HostCase inputs(kExpand, "num_tokens=2 num_topk=2 hidden=1 dtype=i32 num_expanded_tokens=4");
  set_values(inputs, "x", {7, 9});
  set_values(inputs, "token_topk_to_pos", {3, 0, -1, 1});
  set_values(inputs, "pos_to_expert", {0, 0, -1, 1});
  EXPECT_EQ(ids_of(inputs.expected(), "out"), (Ids{7, 9, 0, 7}));
}

TEST(ExpandToFused, RefusesPackedScalesInRows) {
  EXPECT_TRUE(refuses(kExpandWithSf, "sf_dtype=i32", {"use_tma_aligned_col_major_sf"}));
}

using ExpandToFusedGpu = GpuTest;

TEST_F(ExpandToFusedGpu, IsExactAtEveryWidth) {
  for (const int hidden : {1, 24, 576, 1001, 7168, 18432}) {
    EXPECT_TRUE(matches_reference(HostCase(kExpand, concat("num_tokens=19 hidden=", hidden)))) << hidden;
    EXPECT_TRUE(matches_reference(
        HostCase(kExpandWithSf, concat("num_tokens=19 num_per_channels=32 hidden=", hidden))))
        << hidden;
  }
}

TEST_F(ExpandToFusedGpu, DropsAndReportsPositionsOutOfRange) {
  const HostCase inputs(kExpand, "num_tokens=2 num_topk=8 hidden=576 num_expanded_tokens=2 has_status=true");
  set_values(inputs, "token_topk_to_pos", {2, -2, 1, 1e9, -1, -1, -1, -1, 0, -1, -1, -1, -1, -1, -1, -1});
  EXPECT_TRUE(matches_reference(inputs));
  EXPECT_EQ(status_of(results_of(inputs)), moe::bad_index);
}

TEST_F(ExpandToFusedGpu, RunsFromItsFunctionWithScales) {
  const HostCase inputs(kExpandWithSf,
                        "num_tokens=99 hidden=576 num_per_channels=32 use_tma_aligned_col_major_sf=true");
  DeviceCase device(runtime(), inputs);
  moe::expand_to_fused_with_sf(runtime(), nullptr, view_of(device, "x"), view_of(device, "x_sf"),
                               view_of(device, "token_topk_to_pos"), view_of(device, "pos_to_expert"),
                               {.num_per_channels = 32, .use_tma_aligned_col_major_sf = true},
                               view_of(device, "out"), view_of(device, "out_sf"));
  EXPECT_TRUE(passes(device.check(inputs.expected())));
}

}  // namespace
}  // namespace cukiln::test
