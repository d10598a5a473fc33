// What the prefill of both rules must do in the same way.
#include <cmath>
#include <limits>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

class BothRulesGpu : public GpuTest, public ::testing::WithParamInterface<const char*> {
 protected:
  static HostCase make(std::string_view settings) { return {concat(GetParam(), ".fwd"), settings}; }

  /// Four pieces with windows, whose gates forget within a few tokens.
  static HostCase forgetful(std::string_view settings = "") {
    HostCase inputs = make(concat("num_tokens=2048 heads=1 piece_tokens=512 lower_bound=-5 ", settings));
    fill(inputs, "dt_bias", 1);
    return inputs;
  }

  static void expect_same_results(const HostCase& found, const HostCase& expected) {
    for (const char* name : {"out", "final_state"})
      EXPECT_TRUE(same_bits(found.view(name), expected.view(name))) << name;
  }

  /// Each stretch is held to its own size.
  static void expect_each_stretch_right(const HostCase& inputs) {
    const HostCase found = results_of(inputs), expected = inputs.expected();
    for (int first = 0; first < inputs.view("v").shape[1]; first += 64) {
      EXPECT_TRUE(
          is_within(0.008, slice(found.view("out"), 1, first, 64), slice(expected.view("out"), 1, first, 64)))
          << "from token " << first;
    }
    EXPECT_TRUE(is_within(0.006, found.view("final_state"), expected.view("final_state")));
  }

  /// Whether the call left out the summaries of whole pieces, which shows in how little workspace it wrote.
  static bool skips_summaries(const HostCase& inputs) {
    DeviceCase device(runtime(), inputs);
    const Workspace workspace = device.call().workspace;
    const DeviceBuffer copy(workspace.bytes);
    const auto contents = [&] {
      copy_async(copy.data(), workspace.data, workspace.bytes, nullptr);
      return copy.to_vector<std::uint32_t>();
    };
    const std::vector<std::uint32_t> before = contents();
    device.run();
    const std::vector<std::uint32_t> after = contents();
    std::size_t written = 0;
    for (std::size_t word = 0; word < after.size(); ++word) written += after[word] != before[word] ? 1 : 0;
    // Four starting states, and three transitions that only whole summaries write.
    return written < std::size_t{5} * 128 * 128;
  }
};

TEST_P(BothRulesGpu, ValuesAndStatesOfAnySizeAreAccurate) {
  for (const char* bound : {"-5", "none"}) {
    for (const double size : {1e-30, 1e-4, 1e9, 1e35}) {
      const HostCase inputs = make(concat("num_tokens=100 heads=1 lower_bound=", bound));
      host::Random random(1);
      for (const char* name : {"v", "initial_state"}) random.fill_normal(inputs.view(name), 0, size);
      random.fill_uniform(inputs.view("dt_bias"), -20, 20);
      EXPECT_TRUE(matches_reference(inputs)) << bound << ", size " << size;
    }
  }
}

TEST_P(BothRulesGpu, KeysAndQueriesOfAnySizeAreAccurate) {
  for (const char* bound : {"-5", "none"}) {
    for (const double size : {1e-12, 1e-4, 1e-3, 1e3, 1e5, 1e17}) {
      const HostCase inputs = make(concat("num_tokens=100 heads=1 lower_bound=", bound));
      host::Random random(1);
      for (const char* name : {"q", "k"}) random.fill_normal(inputs.view(name), 0, size);
      random.fill_uniform(inputs.view("dt_bias"), -20, 20);
      EXPECT_TRUE(matches_reference(inputs)) << bound << ", size " << size;
    }
  }
}

TEST_P(BothRulesGpu, AGivenBetaOfTwoIsAccurateWithOneKey) {
  const HostCase inputs = make("num_tokens=1024 heads=1 use_beta_sigmoid_in_kernel=false");
  for (int token = 1; token < 1024; ++token)
    host::copy(slice(inputs.view("k"), 1, 0), slice(inputs.view("k"), 1, token));
  fill(inputs, "beta", 2);
  fill(inputs, "dt_bias", -20);
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_P(BothRulesGpu, OneBlockOrTwoGiveTheSameBits) {
  const std::string shape =
      "num_tokens=900 heads=3 has_cu_seqlens=true num_sequences=70 piece_tokens=0 head_blocks=";
  const HostCase alone = results_of(make(shape + "1"));
  // On few SMs, a pair takes more items than it has mailboxes.
  for (const int budget : {0, 4}) {
    ops::set_sm_budget(runtime(), budget);
    expect_same_results(results_of(make(shape + "2")), alone);
  }
  ops::set_sm_budget(runtime(), 0);
}

TEST_P(BothRulesGpu, ForgetsUnderStrongGatesAndNotUnderWeakOnes) {
  const HostCase inputs = forgetful();
  EXPECT_TRUE(skips_summaries(inputs));
  expect_each_stretch_right(inputs);
  fill(inputs, "dt_bias", -6);
  EXPECT_FALSE(skips_summaries(inputs));
}

TEST_P(BothRulesGpu, KeepsTheStateWhereDecayStopsAlongTheSequence) {
  const HostCase inputs = forgetful();
  host::Random::fill(slice(inputs.view("g"), 1, 700, 400), [] { return -30.0; });
  EXPECT_FALSE(skips_summaries(inputs));
  expect_each_stretch_right(inputs);
}

TEST_P(BothRulesGpu, KeepsAHugeEarlierValueThatStrongGatesOnlyShrink) {
  const HostCase inputs = forgetful();
  fill(inputs, "g", -2.3);
  fill(inputs, "A_log", 0);
  ASSERT_TRUE(skips_summaries(inputs));
  // Just before the window, which shrinks it by about 1e-22.
  inputs["v"].set(1e30, 0, 460, 0, 7);
  EXPECT_FALSE(skips_summaries(inputs));
  // The next piece opens with what is left of it. That is one sum with cancellation, so rounding does not
  // average out.
  EXPECT_TRUE(is_within(0.1, slice(results_of(inputs).view("out"), 1, 512, 16),
                        slice(inputs.expected().view("out"), 1, 512, 16)));
}

TEST_P(BothRulesGpu, DoesNotForgetANan) {
  for (const char* name : {"k", "v", "g", "beta", "initial_state"}) {
    const HostCase inputs = forgetful();
    const bool is_state = std::string_view(name) == "initial_state";
    host::Random::fill(is_state ? inputs.view(name) : slice(inputs.view(name), 1, 100),
                       [] { return std::numeric_limits<double>::quiet_NaN(); });
    EXPECT_TRUE(std::isnan(results_of(inputs)["out"].get(0, 2047, 0, 0))) << name;
  }
}

TEST_P(BothRulesGpu, UnderBatchInvarianceASequenceHasItsBitsInAnyBatch) {
  Runtime invariant(batch_invariant_options());
  const HostCase batch =
      make("num_tokens=3000 heads=1 has_cu_seqlens=true num_sequences=3 has_initial_state=false");
  fill(batch, "dt_bias", -8);
  assign(batch, "cu_seqlens", {0, 7, 1907, 3000});
  const HostCase alone = make("num_tokens=1900 heads=1 has_initial_state=false");
  copy_tokens(batch, 7, alone);
  const auto agree = [&](Runtime& on) {
    return same_bits(slice(results_of(batch, on).view("out"), 1, 7, 1900), results_of(alone, on).view("out"));
  };
  EXPECT_TRUE(agree(invariant));
  EXPECT_FALSE(agree(runtime()));
}

TEST_P(BothRulesGpu, ReportsTooLittleRoomForIntermediateStates) {
  const HostCase inputs = make(
      "num_tokens=200 heads=1 has_cu_seqlens=true num_sequences=40 "
      "has_intermediate_states=true num_intermediate_states=35");
  EXPECT_TRUE(matches_reference(inputs));
  EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_slot});
}

INSTANTIATE_TEST_SUITE_P(, BothRulesGpu, ::testing::Values("kda", "gdn"),
                         [](const auto& info) { return std::string(info.param); });

using KdaForgettingGpu = GpuTest;

TEST_F(KdaForgettingGpu, OneSlowChannelAmongFastOnesIsRemembered) {
  const HostCase inputs("kda.fwd", "num_tokens=2048 heads=2 piece_tokens=512");
  fill(inputs, "dt_bias", 1);
  inputs["dt_bias"].set(-20, 1, 77);
  const HostCase found = results_of(inputs), expected = inputs.expected();
  EXPECT_TRUE(passes(found.compare_with(expected)));
  const auto slow = [](const HostCase& results) {
    return slice(slice(results.view("final_state"), 1, 1), 3, 77);
  };
  EXPECT_TRUE(is_within(0.006, slow(found), slow(expected)));
}

}  // namespace
}  // namespace cukiln::test
