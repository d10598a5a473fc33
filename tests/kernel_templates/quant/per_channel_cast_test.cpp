#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPerChannel = "quant.per_channel_cast";
constexpr const char* kTransposing = "quant.per_channel_cast_and_transpose";
constexpr const char* kFused = "quant.per_channel_cast_fused";
constexpr const char* kSwigluPerChannel = "quant.swiglu_forward_and_per_channel_cast_and_transpose";

TEST(PerChannelCast, RefusesUnsupportedOptions) {
  EXPECT_TRUE(refuses(kPerChannel, "num_per_tokens=48", {"num_per_tokens is 48", "32, 64, 128"}));
  EXPECT_TRUE(refuses(kFused, "dtype=e4m3", {"num_per_channels"}));
  EXPECT_TRUE(refuses(kFused, "num_per_channels=128", {"dtype is bf16"}));
}

using PerChannelCastGpu = GpuTest;

TEST_F(PerChannelCastGpu, KeepsNonFiniteValuesInTheirBlocks) {
  for (const char* name : {kPerChannel, kTransposing}) {
    EXPECT_TRUE(matches_reference(
        with_non_finite_values(HostCase(name, "num_tokens=208 hidden=200 num_per_tokens=32"))));
  }
}

TEST_F(PerChannelCastGpu, GathersZerosForRowsThatDoNotExist) {
  for (const std::string sources : {"0", "50"}) {
    const HostCase inputs(kFused, "num_tokens=140 hidden=256 gathers=true num_source_tokens=" + sources);
    host::Random(5).fill_integers(inputs.view("pos_to_token"), -20, 70);
    EXPECT_TRUE(matches_reference(inputs)) << sources;
  }
}

TEST_F(PerChannelCastGpu, FunctionsPassTheirOptions) {
  const std::string shape = "num_tokens=80 hidden=128 num_per_tokens=32 round_sf=true ";
  EXPECT_TRUE(function_matches_reference(HostCase(kPerChannel, shape), [](auto tensor) {
    quant::per_channel_cast(runtime(), nullptr, tensor("x"), {32, true}, tensor("out"), tensor("out_sf"));
  }));
  EXPECT_TRUE(function_matches_reference(HostCase(kTransposing, shape), [](auto tensor) {
    quant::per_channel_cast_and_transpose(runtime(), nullptr, tensor("x"), {32, true}, tensor("out"),
                                          tensor("out_sf"));
  }));
  EXPECT_TRUE(function_matches_reference(
      HostCase(kFused, shape + "dtype=e4m3 num_per_channels=128 gathers=true"), [](auto tensor) {
        quant::per_channel_cast_fused(runtime(), nullptr, tensor("x"),
                                      {32, true, tensor("x_sf"), 128, tensor("pos_to_token")}, tensor("out"),
                                      tensor("out_sf"));
      }));
  EXPECT_TRUE(function_matches_reference(
      HostCase(kSwigluPerChannel, shape + "without_transpose=true swiglu_clamp_value=0.3"), [](auto tensor) {
        quant::swiglu_forward_and_per_channel_cast_and_transpose(
            runtime(), nullptr, tensor("x"), {32, true, true, 0.3}, tensor("out"), tensor("out_sf"));
      }));
}

}  // namespace
}  // namespace cukiln::test
