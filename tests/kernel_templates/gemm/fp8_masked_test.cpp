#include <cukiln/operation/tuned.hpp>

#include "tests/kernel_templates/gemm/products.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

constexpr const char* kMaskedGemm = "gemm.fp8_masked";
constexpr const char* kMaskedShape = "m=330 n=264 k=512 num_groups=8 ";

TEST(MaskedGemm, ExpectedRowsChooseTheKernel) {
  const kit::Operation& op = kit::find_operation(kMaskedGemm);
  const kit::Plan plan(op, op.usual(), Target::for_gpu(90), false);
  const auto threads = [&](const char* settings) {
    kit::Launches launches(plan, 132, {}, true);
    op.bind(kit::ShapeOnlyCall(op, op.usual(kit::split_settings(settings))).call, launches);
    return launches.begin()->config.block.count();
  };
  EXPECT_LT(threads("m=4096 expected_m=0"), threads("m=4096"));
  EXPECT_EQ(threads("m=16 expected_m=4096"), threads("m=16"));
}

TEST(MaskedGemm, IsTunedForTheExpectedRows) {
  const kit::Operation& op = kit::find_operation(kMaskedGemm);
  EXPECT_EQ(kit::tuning_count(op, op.usual({{"m", "4096"}, {"expected_m", "20"}})), 20);
  EXPECT_EQ(kit::tuning_count(op, op.usual({{"m", "4096"}})), 4096);
}

using MaskedGemmGpu = Fp8Test;

TEST_F(MaskedGemmGpu, UnusedRowsAreNeitherUsedNorWritten) {
  // Counts out of range stand for none and for all.
  const std::vector<int> counts = {0, 1, 64, 129, -5, 257, 200, 1 << 30};
  const auto is_unused = [&](std::int64_t row) { return row % 330 >= counts[row / 330]; };
  for (const char* tiling : kGemmTilings) {
    const HostCase inputs(kMaskedGemm, concat(kMaskedShape, tiling));
    set_integers(inputs, "masked_m", counts);
    spoil_rows(inputs.view("a"), is_unused);
    spoil_rows(inputs.view("a_scale"), is_unused);
    for (Runtime* on : both_runtimes()) {
      const HostCase results = results_of(inputs, *on);
      EXPECT_TRUE(rows_are_untouched(results.view("out"), is_unused)) << tiling;
      EXPECT_TRUE(passes(results.compare_with(inputs.expected()))) << tiling;
    }
  }
}

TEST_F(MaskedGemmGpu, OneGraphServesChangingCounts) {
  const HostCase inputs(kMaskedGemm, kMaskedShape);
  DeviceCase device(runtime(), inputs);
  const OwnedStream stream;
  const Graph graph(stream, [&] {
    gemm::fp8_masked(runtime(), stream, device_view(device, "a"), device_view(device, "b"),
                     device_view(device, "a_scale"), device_view(device, "b_scale"),
                     {.masked_m = device_view(device, "masked_m"), .expected_m = 20}, {},
                     device_view(device, "out"));
  });
  for (const std::vector<int>& counts : {std::vector(8, 0), std::vector{330, 0, 7, 20, 33, 0, 100, 1}}) {
    set_integers(inputs, "masked_m", counts);
    device.reset();
    graph.launch(stream);
    EXPECT_TRUE(passes(device.check(inputs.expected())));
  }
}

}  // namespace
}  // namespace cukiln::test
