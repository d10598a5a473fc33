#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

using ApplyMixGpu = GpuTest;

TEST_F(ApplyMixGpu, CollapsesTheStreams) {
  NamedTensors t("mhc.pre_apply_mix_fwd", "num_tokens=33 hidden=7680");
  mhc::pre_apply_mix_fwd(runtime(), nullptr, t["x"], t["mix"], t["out"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(ApplyMixGpu, AddsTheGradientToAnother) {
  NamedTensors t("mhc.pre_apply_mix_bwd", "num_tokens=33 hidden=7680 has_addend=true");
  mhc::pre_apply_mix_bwd(runtime(), nullptr, t["grad_out"], t["x"], t["mix"], t["addend"], t["grad_x"],
                         t["grad_mix"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(ApplyMixGpu, HasRightGradientsAtEveryHiddenSize) {
  sweep_hidden("mhc.pre_apply_mix_bwd", "num_tokens=9", {8, 248, 1280, 4104});
}

}  // namespace
}  // namespace cukiln::test
