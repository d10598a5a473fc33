#include <cmath>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

TEST(FusedDecode, RefusesHeadsThatDoNotDivide) {
  EXPECT_TRUE(refuses("gdn.fused_decode", "heads=2 value_heads=3", {"multiple of heads"}));
}

using FusedDecodeGpu = GpuTest;

TEST_F(FusedDecodeGpu, TakesAnyNumberOfHeads) {
  for (const std::string heads :
       {"heads=5 value_heads=5", "heads=1 value_heads=8", "heads=1 value_heads=9"}) {
    const HostCase inputs("gdn.fused_decode", "batch=2 num_tokens=2 " + heads);
    EXPECT_TRUE(matches_reference(inputs)) << heads;
  }
}

TEST_F(FusedDecodeGpu, GivesWholeAndHalvedHeadsTheSameBits) {
  const std::string settings = "batch=3 num_tokens=3 index_columns=3 heads=1 value_heads=2 head_blocks=";
  const HostCase alone = results_of(HostCase("kda.fused_decode", settings + "1"));
  for (int repeat = 0; repeat < 20; ++repeat)
    ASSERT_TRUE(passes(results_of(HostCase("kda.fused_decode", settings + "2")).compare_with(alone, true)));
}

TEST_F(FusedDecodeGpu, PaddingChangesNeitherPoolAcrossGraphReplays) {
  const HostCase inputs("kda.fused_decode", "batch=4 heads=2 num_slots=4 padding_slot=0");
  assign(inputs, "state_indices", {-1, 0, 3, 1});
  for (const char* name : {"x", "gate", "conv_pool", "state_pool"})
    host::Random::fill(slice(inputs.view(name), 0, 0), [] { return NAN; });
  EXPECT_EQ(faults_of(inputs).size(), 0);
  const OwnedStream stream;
  DeviceCase device(runtime(), inputs, {.stride_padding_bytes = 16});
  const Graph graph(stream, [&] { device.run(stream); });
  for (int replay = 0; replay < 3; ++replay) graph.launch(stream);
  EXPECT_TRUE(passes(device.check(inputs.expected().expected().expected())));
  const HostCase found = device.results();
  for (const char* pool : {"conv_pool", "state_pool"}) {
    for (int slot = 0; slot < 4; ++slot)
      EXPECT_EQ(
          static_cast<bool>(same_bits(slice(found.view(pool), 0, slot), slice(inputs.view(pool), 0, slot))),
          slot % 2 == 0);
  }
  EXPECT_EQ(found["out"].get(0, 0, 1, 127), 0);
}

TEST_F(FusedDecodeGpu, ReportsBadSlotsOffsetsAndDrafts) {
  const HostCase valid("gdn.fused_decode",
                       "num_tokens=4 heads=1 has_cu_seqlens=true num_sequences=2 index_columns=3 "
                       "conv_columns=4 has_num_accepted_tokens=true");
  assign(valid, "cu_seqlens", {0, 2, 4});
  assign(valid, "num_accepted_tokens", {2, 1});
  EXPECT_EQ(faults_of(valid).size(), 0);
  const std::tuple<const char*, std::vector<double>, FaultCause> changes[] = {
      {"state_indices", {6, 1, 2, 3, 4, 5}, FaultCause::bad_slot},
      {"state_indices", {0, 6, 2, 3, 4, 5}, FaultCause::bad_slot},
      {"num_accepted_tokens", {3, 1}, FaultCause::bad_slot},
      {"num_accepted_tokens", {4, 1}, FaultCause::bad_slot},
      {"cu_seqlens", {0, 3, 4}, FaultCause::bad_slot},
      {"cu_seqlens", {0, 2, 5}, FaultCause::bad_offsets}};
  for (const auto& [tensor, values, cause] : changes) {
    const HostCase inputs(valid);
    assign(inputs, tensor, values);
    EXPECT_EQ(faults_of(inputs), std::vector{cause}) << tensor;
    EXPECT_TRUE(matches_reference(inputs)) << tensor;
  }
}

}  // namespace
}  // namespace cukiln::test
