#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

using StochasticRoundingGpu = GpuTest;

TEST(StochasticRounding, RefusesAResultThatHoldsEveryValue) {
  EXPECT_TRUE(refuses("quant.cast", "out_dtype=f32 stochastic_rounding=true", {"expected bf16 or e4m3"}));
}

TEST_F(StochasticRoundingGpu, RoundsUpInProportionToTheDistance) {
  constexpr int kCount = 1 << 16;
  // The last two are subnormal.
  const std::tuple<const char*, float, float> levels[] = {
      {"bf16", 1, 0x1p-7F}, {"e4m3", -20, -2}, {"e4m3", 0x1p-8F, 0x1p-9F}, {"e4m3", 0, 0x1p-9F}};
  for (const auto& [dtype, below, step] : levels) {
    for (Runtime* on : {&runtime(), &portable_runtime()}) {
      const HostCase inputs("quant.cast", detail::concat("stochastic_rounding=true num_elements=", kCount,
                                                         " out_dtype=", dtype));
      fill_with(inputs.view("x"), below + step / 4);
      const HostCase results = results_of(inputs, *on);
      int raised = 0;
      for (int at = 0; at < kCount; ++at) {
        const float value = results["out"].get(at);
        ASSERT_TRUE(value == below || value == below + step) << value;
        raised += value == below ? 0 : 1;
      }
      // Five standard deviations.
      EXPECT_NEAR(raised, kCount / 4.0, 555) << dtype << " " << below;
    }
  }
}

TEST_F(StochasticRoundingGpu, ChangesWithItsSeed) {
  for (const auto& [operation, settings] : {std::pair{"quant.cast", "num_elements=999"},
                                            {"quant.per_token_cast", "num_tokens=9 hidden=256 fmt=e2m1"}}) {
    const auto rounded = [&, name = operation, given = settings](int seed) {
      return results_of(HostCase(name, detail::concat(given, " stochastic_rounding=true seed=", seed)));
    };
    EXPECT_TRUE(passes(rounded(1).compare_with(rounded(1), true))) << operation;
    EXPECT_FALSE(rounded(1).compare_with(rounded(2), true).passed) << operation;
  }
}

TEST_F(StochasticRoundingGpu, KeepsNanAndSaturatesE4m3) {
  for (const std::string dtype : {"bf16", "e4m3"}) {
    const HostCase inputs("quant.cast", "num_elements=7 stochastic_rounding=true out_dtype=" + dtype);
    inputs["x"].set(NAN, 0), inputs["x"].set(-INFINITY, 1), inputs["x"].set(512, 6);
    const HostCase results = results_of(inputs);
    EXPECT_TRUE(std::isnan(results["out"].get(0)));
    EXPECT_LE(results["out"].get(1), -448);
    EXPECT_EQ(results["out"].get(6), dtype == "e4m3" ? 448 : 512);
    EXPECT_TRUE(matches_reference(inputs));
  }
}

}  // namespace
}  // namespace cukiln::test
