#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kNormFnForward = "mhc.pre_norm_fn_fwd";
constexpr const char* kNormFnBackward = "mhc.pre_norm_fn_bwd";

TEST(NormFn, RefusesWhatItCannotDo) {
  EXPECT_TRUE(refuses(kNormFnForward, "channels=81", {"channels is 81", "80"}));
  EXPECT_TRUE(refuses(kNormFnBackward, "has_norm_weight_addend=true", {"needs norm_weight"}));
}

using NormFnGpu = GpuTest;

TEST_F(NormFnGpu, IsRightAtEveryHiddenSize) {
  for (const char* operation : {kNormFnForward, kNormFnBackward})
    sweep_hidden(operation, "num_tokens=21", {8, 1280, 4096, 8200});
}

TEST_F(NormFnGpu, WritesEveryChannel) {
  for (const int channels : {1, 23, 25, 32}) {
    NamedTensors t(
        kNormFnForward,
        detail::concat("num_tokens=21 hidden=264 rms_eps=0.5 has_norm_weight=true channels=", channels));
    mhc::pre_norm_fn_fwd(runtime(), nullptr, t["residual"], {.fn = t["fn"], .norm_weight = t["norm_weight"]},
                         {.rms_eps = 0.5}, t["out"], {t["products"], t["square_sums"]}, t.workspace());
    EXPECT_TRUE(t.are_right()) << channels;
  }
}

TEST_F(NormFnGpu, KeepsANanWeightToItsChannel) {
  const HostCase inputs(kNormFnForward, "num_tokens=21 hidden=520 has_norm_weight=true");
  inputs["fn"].raw<std::uint32_t>(5, 7) = 0x7FFFFFFF;
  const HostCase results = results_of(inputs);
  for (int channel = 0; channel < 24; ++channel)
    EXPECT_EQ(std::isnan(results["out"].get(20, channel)), channel == 5);
}

TEST_F(NormFnGpu, AddsEachGradientToAnother) {
  NamedTensors t(kNormFnBackward,
                 "num_tokens=700 hidden=520 rms_eps=0.5 has_norm_weight=true has_addend=true "
                 "has_fn_addend=true has_norm_weight_addend=true");
  const DeviceBuffer workspace(mhc::workspace_bytes(runtime(), nullptr, {.num_tokens = 700, .hidden = 520}));
  mhc::pre_norm_fn_bwd(runtime(), nullptr, t["grad_out"], t["residual"],
                       {.fn = t["fn"], .norm_weight = t["norm_weight"]}, {t["products"], t["square_sums"]},
                       {.rms_eps = 0.5}, {t["addend"], t["fn_addend"], t["norm_weight_addend"]},
                       {t["grad_residual"], t["grad_fn"], t["grad_norm_weight"]},
                       {workspace.data(), workspace.size()});
  EXPECT_TRUE(t.are_right());
}

}  // namespace
}  // namespace cukiln::test
