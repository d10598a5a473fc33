// e2m1 has no NaN, so its scale carries one.
#include "common/quantiser_reference.hpp"
#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

using NanInE2m1Gpu = GpuTest;

TEST_F(NanInE2m1Gpu, MakesItsBlockNanAndNoOther) {
  const std::tuple<const char*, const char*, quant::BlockSize> casts[] = {
      {"quant.per_token_cast", "num_per_channels=32", {1, 32}},
      {"quant.per_token_cast", "num_per_channels=256", {1, 256}},
      {"quant.per_block_cast", "block_size=32x32", {32, 32}}};
  for (const auto& [operation, settings, block] : casts) {
    for (const std::string& more : {std::string(), std::string(" dtype=f16 round_sf=true"),
                                    " dtype=f32 round_sf=true" + kPackedScales}) {
      for (Runtime* on : {&runtime(), &portable_runtime()}) {
        const HostCase inputs(operation,
                              detail::concat("num_tokens=40 hidden=256 fmt=e2m1 ", settings, more));
        inputs["x"].set(NAN, 0, 37);
        EXPECT_TRUE(matches_reference(inputs, *on)) << settings << more;
        const HostCase results = results_of(inputs, *on);
        const auto values = quant::reference::dequantised(results.view("out"), results.view("out_sf"), block);
        EXPECT_TRUE(std::isnan(values(0, 37)) && std::isfinite(values(39, 37))) << settings << more;
      }
    }
  }
}

}  // namespace
}  // namespace cukiln::test
