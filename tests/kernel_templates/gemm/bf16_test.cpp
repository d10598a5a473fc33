#include <cmath>

#include "tests/kernel_templates/gemm/products.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

constexpr const char* kBf16 = "gemm.bf16";
constexpr const char* kBf16Grouped = "gemm.bf16_grouped";

/// Between them: every height and width, and both pairings.
constexpr const char* kBf16Tilings[] = {
    "tile_m=16 tile_n=16",
    "tile_m=32 tile_n=64",
    "tile_m=64 tile_n=32 depth=1",
    "tile_m=128 tile_n=256 pairing=2",
    "tile_m=256 tile_n=128 pairing=1",
};

TEST(Bf16Gemm, ReferenceGatesTheProductWithUp) {
  const HostCase inputs(kBf16, "m=1 n=8 k=8 has_up=true out_dtype=f16");
  host::Random::fill(inputs.view("a"), [] { return 0.5; });
  host::Random::fill(inputs.view("b"), [] { return 0.25; });
  host::Random::fill(inputs.view("up"), [] { return 1.0; });
  EXPECT_NEAR(inputs.expected()["out"].get(0, 7), 4 / (1 + std::exp(-1.0)), 2e-3);
}

TEST(Bf16Gemm, RefusesUnsupportedShapesAndTargets) {
  EXPECT_TRUE(refuses(kBf16, "n=100", {"n is 100", "8"}));
  EXPECT_TRUE(refuses(kBf16Grouped, "k=1004", {"k is 1004", "8"}));
  const Settings shape = {{"n", "64"}, {"k", "64"}};
  EXPECT_TRUE(ops::check_support(kBf16, shape, Target::parse("sm_80")).supported);
  const ops::Support support = ops::check_support(kBf16, shape, Target::parse("sm_75"));
  EXPECT_FALSE(support.supported);
  EXPECT_NE(support.reason.find("sm_80"), std::string::npos) << support.reason;
}

using Bf16GemmGpu = GpuTest;

TEST_F(Bf16GemmGpu, EveryTilingGivesTheSameBits) {
  for (const char* shape :
       {"m=531 n=520 k=512", "m=531 n=328 k=512 has_up=true", "m=1 n=8 k=8 has_up=true"}) {
    const HostCase inputs(kBf16, shape);
    const HostCase expected = inputs.expected();
    for (Runtime* on : both_runtimes()) {
      const HostCase first = results_of(inputs, *on);
      EXPECT_TRUE(passes(first.compare_with(expected))) << shape;
      for (const char* tiling : kBf16Tilings) {
        const HostCase tiled(kBf16, concat(shape, " ", tiling));
        EXPECT_TRUE(passes(results_of(tiled, *on).compare_with(first, true))) << shape << " " << tiling;
      }
    }
  }
}

TEST_F(Bf16GemmGpu, GroupsOfAnySizeLeaveOtherRowsAlone) {
  const auto is_unused = [](std::int64_t row) { return row < 3 || row >= 790; };
  for (const char* tiling : kBf16Tilings) {
    const HostCase inputs(kBf16Grouped,
                          concat("m=830 n=136 k=256 num_groups=9 grouping=m_indptr has_up=true ", tiling));
    set_integers(inputs, "m_indptr", {3, 3, 4, 21, 21, 21, 278, 343, 790, 790});
    spoil_rows(inputs.view("a"), is_unused);
    const HostCase expected = inputs.expected();
    for (Runtime* on : both_runtimes()) {
      const HostCase results = results_of(inputs, *on);
      EXPECT_TRUE(rows_are_untouched(results.view("out"), is_unused)) << tiling;
      EXPECT_TRUE(passes(results.compare_with(expected))) << tiling;
    }
  }
}

TEST_F(Bf16GemmGpu, FindsItsGroupsAmongAThousand) {
  const HostCase inputs(kBf16Grouped, "m=400 n=72 k=64 num_groups=1101 tile_m=16 tile_n=16");
  // The groups that have rows: none, the ends, both sides of the walk's steps, and more than there are SMs.
  for (const auto& has_rows : std::vector<std::function<bool(int)>>{
           [](int) { return false; }, [](int group) { return group % 1100 == 0; },
           [](int group) { return (group + 1) % 128 < 2; }, [](int group) { return group % 7 == 3; }}) {
    int end = 0;
    for (int group = 0; group < 1101; ++group)
      inputs["group_ends"].raw<int>(group) = end += has_rows(group) ? 1 + group % 3 : 0;
    for (Runtime* on : both_runtimes()) {
      const HostCase results = results_of(inputs, *on);
      EXPECT_TRUE(rows_are_untouched(results.view("out"), [&](std::int64_t row) { return row >= end; }));
      EXPECT_TRUE(passes(results.compare_with(inputs.expected()))) << end;
    }
  }
}

TEST_F(Bf16GemmGpu, UnusedRowsOfSmallMaskedBuffersReachNothing) {
  for (const int rows : {8, 20, 32}) {
    const std::vector<int> counts = {0, 1, rows - 1, rows};
    const auto is_unused = [&](std::int64_t row) { return row % rows >= counts[row / rows]; };
    const HostCase inputs("gemm.bf16_masked", concat("m=", rows, " n=72 k=136 num_groups=4 tile_m=64"));
    set_integers(inputs, "masked_m", counts);
    spoil_rows(inputs.view("a"), is_unused);
    for (Runtime* on : both_runtimes()) {
      const HostCase results = results_of(inputs, *on);
      EXPECT_TRUE(rows_are_untouched(results.view("out"), is_unused)) << rows;
      EXPECT_TRUE(passes(results.compare_with(inputs.expected()))) << rows;
    }
  }
}

TEST_F(Bf16GemmGpu, ReportsBadEndsAndGroups) {
  const HostCase by_ends(kBf16Grouped, "m=40 n=8 k=8 num_groups=3 tile_m=16");
  const HostCase by_row(kBf16Grouped, "m=40 n=8 k=8 num_groups=3 tile_m=16 grouping=row_groups");
  set_integers(by_row, "row_groups", std::vector(40, 3));
  for (Runtime* on : both_runtimes()) {
    for (const std::vector<int>& ends : {std::vector{10, 5, 20}, std::vector{10, 20, 41}}) {
      set_integers(by_ends, "group_ends", ends);
      EXPECT_EQ(faults_of(by_ends, *on), std::vector{FaultCause::bad_offsets});
    }
    EXPECT_EQ(faults_of(by_row, *on), std::vector{FaultCause::bad_group});
  }
}

TEST_F(Bf16GemmGpu, AlternatingLaunchesRepeatBitForBit) {
  const std::string shape = "m=531 n=328 k=512 has_up=true enable_pdl=true ";
  const HostCase paired(kBf16, shape + kBf16Tilings[4]), deep(kBf16, shape + kBf16Tilings[1], 7);
  for (Runtime* on : both_runtimes()) {
    const HostCase expected[] = {results_of(paired, *on), results_of(deep, *on)};
    DeviceCase devices[] = {{*on, paired}, {*on, deep}};
    for (int round = 0; round < 10; ++round) {
      for (int launch = 0; launch < 100; ++launch) devices[launch % 2].run();
      for (const int which : {0, 1})
        ASSERT_TRUE(passes(devices[which].results().compare_with(expected[which], true)));
    }
  }
}

}  // namespace
}  // namespace cukiln::test
