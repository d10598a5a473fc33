#include "tests/kernel_templates/gemm/products.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

constexpr const char* kGroupedGemm = "gemm.fp8_grouped";

TEST(GroupedGemm, NeedsExactlyOneTensorOfGroups) {
  const HostCase inputs(kGroupedGemm, "m=8 n=8 k=16 num_groups=2");
  const kit::Operation& op = inputs.call().operation();
  kit::Call call = inputs.call();
  call.values.set_bits(op.field("group_alignment").index, 128);
  EXPECT_TRUE(fails_with([&] { op.complete(call); }, ErrorCode::invalid_argument, {"needs group_ends"}));
  call.set_list(op.tensor("row_groups").index, call.list(op.tensor("m_indptr").index));
  EXPECT_TRUE(fails_with([&] { op.complete(call); }, ErrorCode::invalid_argument, {"2 of", "exactly one"}));
  for (const char* name : {"m_indptr", "row_groups"}) call.set_list(op.tensor(name).index, {});
  EXPECT_TRUE(fails_with([&] { op.complete(call); }, ErrorCode::invalid_argument, {"0 of", "exactly one"}));
}

TEST(GroupedGemm, CostCountsOnlyTheRowsAndGroupsInUse) {
  const HostCase inputs(kGroupedGemm, "m=100 n=8 k=16 num_groups=3");
  set_integers(inputs, "m_indptr", {10, 14, 14, 20});
  const kit::Cost cost = inputs.call().operation().cost(inputs.call());
  EXPECT_EQ(cost.flops, 2 * 10 * 8 * 16);
  EXPECT_EQ(cost.bytes, 10 * 16 + 2 * 8 * 16 + 2 * 10 * 8);
}

using GroupedGemmGpu = Fp8Test;

TEST_F(GroupedGemmGpu, GroupsOfAnySizeLeaveOtherRowsAlone) {
  const auto is_unused = [](std::int64_t row) { return row < 3 || row >= 790; };
  for (const char* tiling : kGemmTilings) {
    const HostCase inputs(kGroupedGemm, concat("m=830 n=264 k=512 num_groups=9 ", tiling));
    set_integers(inputs, "m_indptr", {3, 3, 4, 21, 21, 21, 278, 343, 790, 790});
    spoil_rows(inputs.view("a"), is_unused);
    spoil_rows(inputs.view("a_scale"), is_unused);
    for (Runtime* on : both_runtimes()) {
      const HostCase results = results_of(inputs, *on);
      EXPECT_TRUE(rows_are_untouched(results.view("out"), is_unused)) << tiling;
      EXPECT_TRUE(passes(results.compare_with(inputs.expected()))) << tiling;
    }
  }
}

TEST_F(GroupedGemmGpu, SucceedsWhenEveryGroupIsEmpty) {
  const HostCase inputs(kGroupedGemm, concat("m=830 n=264 k=512 num_groups=9 ", kGemmTilings[5]));
  set_integers(inputs, "m_indptr", std::vector<int>(10, 0));
  EXPECT_TRUE(rows_are_untouched(results_of(inputs).view("out"), [](std::int64_t) { return true; }));
}

TEST_F(GroupedGemmGpu, FindsAFewGroupsAmongManyEmptyOnes) {
  const HostCase inputs(kGroupedGemm,
                        "m=64 n=72 k=128 num_groups=300 grouping=group_ends group_alignment=16");
  std::vector<int> ends(300, 0);
  std::fill(ends.begin() + 31, ends.end(), 5);
  std::fill(ends.begin() + 160, ends.end(), 33);
  ends.back() = 50;
  set_integers(inputs, "group_ends", ends);
  DeviceCase device(runtime(), inputs);
  gemm::fp8_grouped(runtime(), nullptr, device_view(device, "a"), device_view(device, "b"),
                    device_view(device, "a_scale"), device_view(device, "b_scale"),
                    {.group_ends = device_view(device, "group_ends"), .group_alignment = 16}, {},
                    device_view(device, "out"));
  EXPECT_TRUE(passes(device.check(inputs.expected())));
  EXPECT_TRUE(rows_are_untouched(device.results().view("out"), [](std::int64_t row) {
    return (row >= 5 && row < 16) || (row >= 33 && row < 48) || row >= 50;
  }));
}

TEST_F(GroupedGemmGpu, RowGroupsComeInAnyOrderWithNanInTheirPadding) {
  // First row, rows and group. One run is longer than the 4,096 rows that a warp reads at once.
  constexpr int kRuns[][3] = {{0, 1, 2}, {128, 65, 0}, {256, 64, 2}, {640, 4200, 1}, {4864, 130, 0}};
  std::vector<int> groups(5000, -1);
  for (const auto& [first, rows, group] : kRuns) std::fill_n(groups.begin() + first, rows, group);
  for (const char* tiling : {kGemmTilings[1], kGemmTilings[3], kGemmTilings[5]}) {
    const HostCase inputs(kGroupedGemm,
                          concat("m=5000 n=136 k=144 num_groups=3 grouping=row_groups ", tiling));
    set_integers(inputs, "row_groups", groups);
    for (const char* name : {"a", "a_scale"})
      spoil_rows(inputs.view(name), [&](std::int64_t row) { return groups[row] < 0; });
    EXPECT_TRUE(matches_reference(inputs)) << tiling;
  }
}

}  // namespace
}  // namespace cukiln::test
