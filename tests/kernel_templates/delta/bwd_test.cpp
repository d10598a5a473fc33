// What the common tests and tests/python/test_delta_training.py leave to check of the backward pass.
#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

class DeltaBackwardGpu : public GpuTest, public ::testing::WithParamInterface<const char*> {
 protected:
  static HostCase make(std::string_view settings) { return {detail::concat(GetParam(), ".bwd"), settings}; }
};

TEST_P(DeltaBackwardGpu, OneBlockOrTwoGiveTheSameBits) {
  const std::string shape =
      "num_tokens=500 heads=2 has_cu_seqlens=true num_sequences=9 piece_tokens=0 head_blocks=";
  EXPECT_TRUE(passes(results_of(make(shape + "2")).compare_with(results_of(make(shape + "1")), true)));
}

TEST_P(DeltaBackwardGpu, NoBitDependsOnTheNumberOfSms) {
  const HostCase inputs = make("num_tokens=700 heads=2 value_heads=4 has_cu_seqlens=true num_sequences=30");
  const HostCase expected = results_of(inputs);
  ops::set_sm_budget(runtime(), 3);
  const HostCase found = results_of(inputs);
  ops::set_sm_budget(runtime(), 0);
  EXPECT_TRUE(passes(found.compare_with(expected, true)));
}

TEST_P(DeltaBackwardGpu, ReportsOffsetsThatOverrun) {
  const HostCase inputs = make("num_tokens=100 heads=1 has_cu_seqlens=true num_sequences=2");
  assign(inputs, "cu_seqlens", {0, 70, 200});
  EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_offsets});
}

TEST_P(DeltaBackwardGpu, WithoutSequencesEveryGradientIsZero) {
  EXPECT_TRUE(matches_reference(make("num_tokens=100 heads=1 has_cu_seqlens=true num_sequences=0")));
}

CUKILN_FOR_BOTH_RULES(DeltaBackwardGpu);

}  // namespace
}  // namespace cukiln::test
