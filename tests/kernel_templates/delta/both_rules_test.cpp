// What the prefill of both rules must do in the same way.
#include <cmath>
#include <limits>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

class BothRulesGpu : public ForwardTest {
 protected:
  /// Four pieces with windows, whose gates forget within a few tokens.
  static HostCase forgetful(std::string_view settings = "") {
    HostCase inputs = make(concat("num_tokens=2048 heads=1 piece_tokens=512 lower_bound=-5 ", settings));
    fill(inputs, "dt_bias", 1);
    return inputs;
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

TEST_P(BothRulesGpu, TinyKeysBesideOrdinaryQueriesAreAccurate) {
  for (const double size : {1e-30, 1e-6}) {
    const HostCase inputs = make("num_tokens=100 heads=1 has_initial_state=false");
    host::Random(1).fill_normal(inputs.view("k"), 0, size);
    EXPECT_TRUE(matches_reference(inputs)) << size;
  }
}

TEST_P(BothRulesGpu, UnnormalisedKeysOfVeryDifferentSizesAreAccurate) {
  const HostCase inputs = make(
      "num_tokens=64 heads=1 use_qk_l2norm_in_kernel=false use_beta_sigmoid_in_kernel=false beta_dtype=f32");
  // All point one way, and each step has a strength of a half.
  for (int token = 0; token < 64; ++token) {
    const double entry = token % 2 == 0 ? 0x1p-9 : 0x1p9;
    host::Random::fill(slice(inputs.view("k"), 1, token), [&] { return entry; });
    inputs["beta"].set(0.5 / (128 * entry * entry), 0, token, 0);
  }
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_P(BothRulesGpu, OneHardTokenAnywhereInAChunkIsAccurate) {
  for (const char* blocks : {"1", "2"}) {
    const HostCase inputs = make(concat(
        "num_tokens=560 heads=1 use_beta_sigmoid_in_kernel=false piece_tokens=0 head_blocks=", blocks));
    for (const int token : {5, 128 + 16, 256 + 47, 384 + 63, 559}) inputs["beta"].set(2, 0, token, 0);
    EXPECT_TRUE(matches_reference(inputs)) << blocks;
  }
}

TEST_P(BothRulesGpu, EveryLengthUpTo129IsRight) {
  std::vector<double> offsets{0};
  for (int length = 1; length <= 129; ++length) offsets.push_back(offsets.back() + length);
  for (const char* shape : {"head_size=64", "head_blocks=1", "head_blocks=2"}) {
    const HostCase inputs =
        make(concat("heads=1 has_cu_seqlens=true num_sequences=129 num_tokens=", 129 * 65, " ", shape));
    assign(inputs, "cu_seqlens", offsets);
    EXPECT_TRUE(matches_reference(inputs)) << shape;
  }
}

TEST_P(BothRulesGpu, AlikeKeysAmongOthersGiveTheSameBitsWhereverTheChainRestarts) {
  const HostCase whole = make("num_tokens=320 heads=1 piece_tokens=0");
  for (const int token : {71, 201})
    host::copy(slice(whole.view("k"), 1, token - 1), slice(whole.view("k"), 1, token));
  const HostCase stopped =
      make("num_tokens=320 heads=1 piece_tokens=0 has_checkpoints=true num_checkpoints=2");
  copy_tokens(whole, 0, stopped);
  host::copy(whole.view("initial_state"), stopped.view("initial_state"));
  assign(stopped, "checkpoint_positions", {96, 240});
  EXPECT_TRUE(matches_reference(whole));
  expect_same_results(results_of(stopped), results_of(whole));
}

TEST_P(BothRulesGpu, SplitsAreRightWhereSlowAndFastDecayAlternate) {
  const HostCase inputs = make(
      "num_tokens=1280 heads=1 piece_tokens=256 use_gate_in_kernel=false use_beta_sigmoid_in_kernel=false");
  fill(inputs, "g", -0.01);
  host::Random::fill(slice(inputs.view("g"), 1, 330, 3), [] { return -1.0; });
  host::Random::fill(slice(inputs.view("g"), 1, 520, 200), [] { return 0.0; });
  inputs["beta"].set(2, 0, 970, 0);
  expect_each_stretch_right(inputs);
}

TEST_P(BothRulesGpu, StatesKeptAtMultiplesOf64ChangeNoOtherResult) {
  const std::string shape = "num_tokens=700 heads=2 piece_tokens=208 ";
  const HostCase plain = make(shape);
  const HostCase expected = results_of(plain);
  for (const char* kept :
       {"has_checkpoints=true num_checkpoints=2", "has_intermediate_states=true", "has_saved=true"}) {
    SCOPED_TRACE(kept);
    const HostCase inputs = make(shape + kept);
    copy_tokens(plain, 0, inputs);
    host::copy(plain.view("initial_state"), inputs.view("initial_state"));
    if (std::string_view(kept).starts_with("has_checkpoints"))
      assign(inputs, "checkpoint_positions", {64, 448});
    expect_same_results(results_of(inputs), expected);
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

TEST_P(BothRulesGpu, DoesNotForgetANanWhenOneBlockSurveysAWholePiece) {
  const HostCase inputs = forgetful();
  inputs["v"].set(std::numeric_limits<double>::quiet_NaN(), 0, 400, 0, 0);
  ops::set_sm_budget(runtime(), 1);
  EXPECT_TRUE(std::isnan(results_of(inputs)["out"].get(0, 2047, 0, 0)));
  ops::set_sm_budget(runtime(), 0);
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

CUKILN_FOR_BOTH_RULES(BothRulesGpu);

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
