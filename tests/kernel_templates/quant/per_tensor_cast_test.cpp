#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPerTensorCast = "quant.per_tensor_cast";

using PerTensorCastGpu = GpuTest;

TEST_F(PerTensorCastGpu, FindsAMaximumBeyondTheFirstRoundOfBlocks) {
  const HostCase inputs(kPerTensorCast, "num_tokens=1201 hidden=7168");
  inputs["x"].set(-77, 1200, 7167);
  const HostCase results = results_of(inputs);
  EXPECT_EQ(results["out_sf"].get(0), 77.0F / 448);
  EXPECT_TRUE(passes(results.compare_with(inputs.expected())));
}

TEST_F(PerTensorCastGpu, FunctionsPassTheirOptions) {
  const DeviceBuffer workspace(quant::kPerTensorCastWorkspaceBytes);
  EXPECT_TRUE(function_matches_reference(
      HostCase(kPerTensorCast, "num_tokens=9 hidden=70 round_sf=true"), [&](auto tensor) {
        quant::per_tensor_cast(runtime(), nullptr, tensor("x"), {.round_sf = true}, tensor("out"),
                               tensor("out_sf"), {workspace.data(), workspace.size()});
      }));
  EXPECT_TRUE(function_matches_reference(
      HostCase(kPerTensorCast, "num_tokens=9 hidden=70 precomputed_sf=true"), [](auto tensor) {
        quant::per_tensor_cast_with_precomputed_sf(runtime(), nullptr, tensor("x"), tensor("sf"),
                                                   tensor("out"));
      }));
}

}  // namespace
}  // namespace cukiln::test
