#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

TEST(Post, ReferenceReadsTheMatrixBySourceAndThenDestination) {
  const HostCase inputs("mhc.post_fwd", "num_tokens=1 hidden=8");
  fill_with(inputs.view("post_mix"), 0);
  fill_with(inputs.view("comb_mix"), 0);
  inputs["comb_mix"].set(1, 0, 1, 3);
  EXPECT_EQ(inputs.expected()["out"].get(0, 3, 5), inputs["residual"].get(0, 1, 5));
}

using PostGpu = GpuTest;

TEST_F(PostGpu, MixesTheStreams) {
  NamedTensors t("mhc.post_fwd", "num_tokens=33 hidden=7168");
  mhc::post_fwd(runtime(), nullptr, t["x"], t["residual"], {.post = t["post_mix"], .comb = t["comb_mix"]},
                t["out"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(PostGpu, HasRightGradientsAtEveryHiddenSize) {
  for (const int hidden : {8, 248, 1280, 4104, 7168}) {
    NamedTensors t("mhc.post_bwd", detail::concat("num_tokens=9 hidden=", hidden));
    mhc::post_bwd(runtime(), nullptr, t["grad_out"], t["x"], t["residual"],
                  {.post = t["post_mix"], .comb = t["comb_mix"]}, t["grad_x"], t["grad_residual"],
                  {.post = t["grad_post_mix"], .comb = t["grad_comb_mix"]});
    EXPECT_TRUE(t.are_right()) << hidden;
  }
}

}  // namespace
}  // namespace cukiln::test
