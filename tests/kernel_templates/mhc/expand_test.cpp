#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

TEST(Expand, RefusesOtherStreamCounts) {
  EXPECT_TRUE(refuses("mhc.expand_fwd", "mhc_mult=3", {"mhc_mult is 3", "2, 4, 8"}));
}

using ExpandGpu = GpuTest;

TEST_F(ExpandGpu, CopiesIntoAsManyStreamsAsTheOutputHas) {
  NamedTensors t("mhc.expand_fwd", "num_tokens=33 mhc_mult=8 hidden=1280");
  mhc::expand_fwd(runtime(), nullptr, t["x"], t["out"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(ExpandGpu, SumsTheGradientsWithOneRounding) {
  NamedTensors t("mhc.expand_bwd", "num_tokens=33 mhc_mult=8 hidden=1280");
  mhc::expand_bwd(runtime(), nullptr, t["grad_out"], t["grad_x"]);
  EXPECT_TRUE(t.are_right());
}

}  // namespace
}  // namespace cukiln::test
