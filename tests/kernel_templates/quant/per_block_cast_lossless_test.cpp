#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kLossless = "quant.per_block_cast_lossless";

TEST(PerBlockCastLossless, RefusesBlocksThatDoNotNest) {
  EXPECT_TRUE(refuses(kLossless, "out_block_size=1x16", {"out_block_size is 1x16", "no smaller"}));
  EXPECT_TRUE(refuses(kLossless, "out_block_size=3x128", {"powers of two"}));
  EXPECT_TRUE(refuses(kLossless, "sf_dtype=e4m3", {"sf_dtype e4m3", "power of two"}));
}

using PerBlockCastLosslessGpu = GpuTest;

/// Scales whose exponents cover this range.
const HostCase& with_exponents(const HostCase& inputs, int low, int high) {
  host::Random random(3);
  host::Random::fill(inputs.view("x_sf"), [&] { return std::exp2(random.integer(low, high + 1)); });
  return inputs;
}

TEST_F(PerBlockCastLosslessGpu, ChangesNoValueWithinASpreadOf11) {
  for (const quant::BlockSize block : {quant::BlockSize{1, 128}, {32, 32}, {128, 128}}) {
    const HostCase inputs(
        kLossless, detail::concat("num_tokens=150 hidden=416 out_block_size=", block[0], "x", block[1]));
    const HostCase results = results_of(with_exponents(inputs, -100, -89));
    const auto before = quant::reference::dequantised(inputs.view("x"), inputs.view("x_sf"), {1, 32});
    const auto after = quant::reference::dequantised(results.view("out"), results.view("out_sf"), block);
    int changed = 0;
    quant::reference::whole(150, 416).for_each(
        [&](auto row, auto column) { changed += before(row, column) != after(row, column); });
    EXPECT_EQ(changed, 0) << block[0];
  }
}

TEST_F(PerBlockCastLosslessGpu, RoundsToNearestBeyondThatSpread) {
  EXPECT_TRUE(matches_reference(with_exponents(HostCase(kLossless, "num_tokens=150 hidden=416"), -14, 14)));
  EXPECT_TRUE(matches_reference(with_exponents(HostCase(kLossless, "num_tokens=150 hidden=416"), -126, 127)));
}

TEST_F(PerBlockCastLosslessGpu, FunctionPassesItsOptions) {
  EXPECT_TRUE(function_matches_reference(
      HostCase(kLossless, "num_tokens=40 hidden=96 x_block_size=1x16 out_block_size=32x32" + kPackedScales),
      [](auto tensor) {
        quant::per_block_cast_lossless(runtime(), nullptr, tensor("x"), tensor("x_sf"),
                                       {{1, 16}, {32, 32}, true, true}, tensor("out"), tensor("out_sf"));
      }));
}

TEST_F(PerBlockCastLosslessGpu, ReportsAFaultExactlyWhenAValueChanges) {
  for (int spread = 13; spread <= 19; ++spread) {
    for (int code = 0; code < 8; ++code) {
      const HostCase inputs(kLossless, "num_tokens=1 hidden=128");
      host::Random::fill(inputs.view("x"), [&] { return code; });
      with_exponents(inputs, 0, 0)["x_sf"].set(std::exp2(-spread), 0, 1);
      const HostCase results = results_of(inputs);
      const bool is_exact =
          quant::reference::dequantised(inputs.view("x"), inputs.view("x_sf"), {1, 32})(0, 32) ==
          quant::reference::dequantised(results.view("out"), results.view("out_sf"), {1, 128})(0, 32);
      EXPECT_EQ(faults_of(inputs).empty(), is_exact) << spread << " " << code;
    }
  }
}

}  // namespace
}  // namespace cukiln::test
