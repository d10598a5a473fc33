#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

using SplitMixesGpu = GpuTest;

TEST_F(SplitMixesGpu, SplitsTheLogits) {
  NamedTensors t("mhc.pre_split_mixes_fwd", "num_tokens=4096 pre_eps=0.01 post_mult_value=2");
  mhc::pre_split_mixes_fwd(runtime(), nullptr, t["x"], {.scale = t["scale"], .base = t["base"]},
                           {.pre_eps = 0.01, .post_mult_value = 2},
                           {t["pre_mix"], t["post_mix"], t["comb_logits"]});
  EXPECT_TRUE(t.are_right());
}

TEST_F(SplitMixesGpu, HasRightGradientsAlsoForAZeroMultiplier) {
  for (const double multiplier : {2, 0}) {
    NamedTensors t("mhc.pre_split_mixes_bwd", detail::concat("num_tokens=9000 post_mult_value=", multiplier));
    mhc::pre_split_mixes_bwd(runtime(), nullptr,
                             {t["grad_pre_mix"], t["grad_post_mix"], t["grad_comb_logits"]}, t["x"],
                             {.scale = t["scale"], .base = t["base"]}, {.post_mult_value = multiplier},
                             t["grad_x"], {.scale = t["grad_scale"], .base = t["grad_base"]}, t.workspace());
    EXPECT_TRUE(t.are_right()) << multiplier;
  }
}

TEST_F(SplitMixesGpu, MakesTheHeadMix) {
  NamedTensors t("mhc.head_compute_mix_fwd", "num_tokens=4096 pre_eps=0.01");
  mhc::head_compute_mix_fwd(runtime(), nullptr, t["x"], {.scale = t["scale"], .base = t["base"]},
                            {.pre_eps = 0.01}, t["out"]);
  EXPECT_TRUE(t.are_right());
}

TEST_F(SplitMixesGpu, HasRightGradientsInTheHead) {
  NamedTensors t("mhc.head_compute_mix_bwd", "num_tokens=20000");
  mhc::head_compute_mix_bwd(runtime(), nullptr, t["grad_out"], t["x"],
                            {.scale = t["scale"], .base = t["base"]}, t["grad_x"],
                            {.scale = t["grad_scale"], .base = t["grad_base"]}, t.workspace());
  EXPECT_TRUE(t.are_right());
}

}  // namespace
}  // namespace cukiln::test
