#include <cmath>
#include <cstring>
#include <limits>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

using detail::concat;

constexpr const char* kFwd = "kda.fwd";
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

kit::Launches::Launch last_launch(const kit::Launches& launches) { return *(launches.end() - 1); }

/// A dry run on Hopper, which `look` may inspect.
template <class Look>
auto plan_fwd(std::string_view settings, Look look) {
  const kit::Operation& op = kit::find_operation(kFwd);
  const kit::Values values = op.usual(kit::split_settings(settings));
  const kit::Plan plan(op, values, Target::parse("sm_90a"), false);
  kit::Launches launches(plan, 132, {}, true);
  op.bind(kit::ShapeOnlyCall(op, values).call, launches);
  return look(launches);
}

TEST(KdaFwd, ReferenceFollowsTheRecurrenceOnAWorkedExample) {
  const HostCase inputs(kFwd, "num_tokens=2 heads=1 has_initial_state=false lower_bound=-2 scale=1");
  for (const char* name : {"q", "k", "v", "g", "beta", "dt_bias"}) fill(inputs, name, 0);
  for (const int token : {0, 1}) {
    inputs["q"].set(3, 0, token, 0, 5);
    inputs["k"].set(2, 0, token, 0, 5);
    inputs["v"].set(8, 0, token, 0, 9);
  }
  // Beta is 1/2 and the decay 1/e: the first token stores 4, and the second goes halfway from 4/e to 8.
  const HostCase expected = inputs.expected();
  EXPECT_EQ(expected["out"].get(0, 0, 0, 9), 4);
  EXPECT_NEAR(expected["final_state"].get(0, 0, 9, 5), 4 + 2 / std::exp(1.0), 1e-5);
  EXPECT_EQ(expected["final_state"].get(0, 0, 5, 9), 0);
}

TEST(KdaFwd, RefusesOptionsThatDoNotFit) {
  EXPECT_TRUE(refuses(kFwd, "head_size=96", {"head_size is 96", "64, 128"}));
  EXPECT_TRUE(refuses(kFwd, "heads=4 value_heads=6", {"value_heads is 6", "multiple"}));
  EXPECT_TRUE(refuses(kFwd, "dtype=f32", {"dtype is f32", "bf16"}));
  EXPECT_TRUE(refuses(kFwd, "piece_tokens=100", {"piece_tokens is 100", "16"}));
  EXPECT_TRUE(refuses(kFwd, "allow_neg_eigval=true use_beta_sigmoid_in_kernel=false", {"allow_neg_eigval"}));
  EXPECT_TRUE(refuses(kFwd, "has_initial_state_indices=true", {"needs state_pool"}));
}

TEST(KdaFwd, RefusesABoundThatIsPositiveOrNotFinite) {
  const HostCase inputs(kFwd, "num_tokens=1 heads=1");
  const kit::Operation& op = inputs.call().operation();
  for (const double bound : {0.5, kNan, -1e300}) {
    kit::Call call = inputs.call();
    call.values.set_bits(op.field("lower_bound").index, kit::to_bits(bound));
    EXPECT_TRUE(fails_with([&] { op.complete(call); }, ErrorCode::invalid_argument, {"lower_bound"}));
  }
}

TEST(KdaFwd, SplitsOnlyWhereHeadsAreFew) {
  const auto blocks = [](const kit::Launches& launches) { return last_launch(launches).config.grid.count(); };
  EXPECT_EQ(plan_fwd("heads=96", blocks), 96);
  EXPECT_EQ(plan_fwd("heads=64", blocks), 2 * 64);
  EXPECT_EQ(plan_fwd("heads=12 piece_tokens=0", blocks), 2 * 12);
  EXPECT_EQ(plan_fwd("heads=12 num_tokens=100 head_size=64", blocks), 12);
  EXPECT_GE(plan_fwd("heads=12", blocks), 72);
  EXPECT_GE(plan_fwd("heads=12 num_tokens=65536 has_cu_seqlens=true num_sequences=2", blocks), 120);
}

TEST(KdaFwd, AShortPromptTakesOneLaunch) {
  const auto count = [](const kit::Launches& launches) { return launches.end() - launches.begin(); };
  for (const char* packing :
       {"", "has_cu_seqlens=true num_sequences=1", "has_cu_seqlens=true num_sequences=2"})
    EXPECT_EQ(plan_fwd(concat("heads=32 num_tokens=512 ", packing), count), 1) << packing;
}

TEST(KdaFwd, NeedsUnderHalfOfFlashKdasWorkspace) {
  constexpr std::size_t kFlashKdaBytesPerTokenAndHead = 864;
  const auto bytes = [](const kit::Launches& launches) { return launches.workspace_bytes(); };
  for (const std::size_t heads : {1, 4, 12, 32, 96}) {
    for (const std::size_t tokens : {16, 700, 1000, 2048, 8192, 65536}) {
      for (const char* packing : {"", "has_cu_seqlens=true num_sequences=6"}) {
        const std::string settings = concat("heads=", heads, " num_tokens=", tokens, " ", packing);
        EXPECT_LE(plan_fwd(settings, bytes), kFlashKdaBytesPerTokenAndHead * heads * tokens / 2) << settings;
      }
    }
  }
}

using FwdGpu = ForwardTest;

TEST_P(FwdGpu, SplitsAreExactWhenNothingDecays) {
  const std::string shape = "num_tokens=2000 heads=1 piece_tokens=";
  for (const char* piece : {"0", "16", "336"}) {
    const HostCase inputs = make(shape + piece);
    fill(inputs, "dt_bias", -30);
    // With so small a beta, the initial state is most of the final one.
    fill(inputs, "beta", -5);
    EXPECT_TRUE(matches_reference(inputs)) << piece;
  }
}

TEST_P(FwdGpu, SplitsPackedSequencesOfItsOwnAccord) {
  const HostCase inputs = make("num_tokens=5000 heads=1 has_cu_seqlens=true num_sequences=4");
  assign(inputs, "cu_seqlens", {0, 3001, 3001, 3010, 5000});
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_P(FwdGpu, TakesMoreSequencesThanItHasBlocks) {
  EXPECT_TRUE(matches_reference(make("num_tokens=3000 heads=1 has_cu_seqlens=true num_sequences=400")));
}

TEST_P(FwdGpu, SaturatedGatesAreAccurate) {
  for (const char* bound : {"0", "-5", "-5.01", "-5.4", "-5.5", "-20", "-1000", "none"}) {
    for (const double deviation : {0.0, 40.0}) {
      const HostCase inputs = make(concat("num_tokens=100 heads=1 lower_bound=", bound));
      host::Random(1).fill_normal(inputs.view("g"), 30, deviation);
      EXPECT_TRUE(matches_reference(inputs)) << bound << ", deviation " << deviation;
    }
  }
}

// Every channel's decay then rounds the same way, so those errors do not average out over a key.
TEST_P(FwdGpu, OneDecayForAllChannelsCostsNoAccuracy) {
  const HostCase inputs = make("num_tokens=4096 heads=8 lower_bound=-5");
  for (const char* name : {"g", "A_log"}) fill(inputs, name, 0);
  const auto expect_within = [&](double rms, const char* name, double bias) {
    fill(inputs, "dt_bias", bias);
    EXPECT_TRUE(is_within(rms, results_of(inputs).view(name), inputs.expected().view(name))) << name << bias;
  };
  expect_within(0.0043, "out", -10);
  expect_within(0.0026, "final_state", -10);
  expect_within(0.0019, "final_state", 0);
}

TEST_P(FwdGpu, AGateOfMinusInfinityForgetsEverything) {
  const HostCase inputs = make("num_tokens=48 heads=1 use_gate_in_kernel=false");
  host::Random random(1);
  random.fill_normal(slice(inputs.view("v"), 1, 0, 21), 0, 1e4);
  host::Random::fill(slice(inputs.view("g"), 1, 21), [] { return -std::numeric_limits<double>::infinity(); });
  const HostCase found = results_of(inputs);
  const HostCase expected = inputs.expected();
  EXPECT_TRUE(is_within(0.006, slice(found.view("out"), 1, 21, 27), slice(expected.view("out"), 1, 21, 27)));
}

TEST_P(FwdGpu, EmptySequencesPassTheirStatesThrough) {
  for (const int tokens : {0, 40}) {
    const HostCase inputs = make(concat("heads=2 has_cu_seqlens=true num_sequences=3 num_tokens=", tokens));
    fill(inputs, "cu_seqlens", 0);
    const HostCase found = results_of(inputs);
    EXPECT_TRUE(same_bits(found.view("final_state"), inputs.view("initial_state")));
  }
}

TEST_P(FwdGpu, ANanStaysInItsSequence) {
  for (Runtime* on : {&runtime(), &portable_runtime()}) {
    const HostCase inputs =
        make("num_tokens=300 heads=1 has_cu_seqlens=true num_sequences=3 piece_tokens=32");
    assign(inputs, "cu_seqlens", {0, 21, 200, 300});
    const HostCase clean = results_of(inputs, *on);
    for (const char* name : {"q", "k", "v", "g", "beta"}) {
      host::Random::fill(slice(inputs.view(name), 1, 21, 179), [] { return kNan; });
    }
    ops::set_sm_budget(*on, 1);
    const HostCase found = results_of(inputs, *on);
    ops::set_sm_budget(*on, 0);
    EXPECT_TRUE(std::isnan(found["out"].get(0, 21, 0, 0)));
    EXPECT_TRUE(same_bits(slice(found.view("out"), 1, 0, 21), slice(clean.view("out"), 1, 0, 21)));
    EXPECT_TRUE(same_bits(slice(found.view("out"), 1, 200, 100), slice(clean.view("out"), 1, 200, 100)));
    for (const int sequence : {0, 2}) {
      EXPECT_TRUE(same_bits(slice(found.view("final_state"), 0, sequence),
                            slice(clean.view("final_state"), 0, sequence)));
    }
  }
}

TEST_P(FwdGpu, OverlappingSequencesStayWithinTheWorkspace) {
  const HostCase inputs = make("num_tokens=200 heads=1 has_cu_seqlens=true num_sequences=5 piece_tokens=16");
  assign(inputs, "cu_seqlens", {0, 200, -7, 1e9, 0, 200});
  const HostCase found = results_of(inputs);
  EXPECT_TRUE(is_within(0.006, found.view("final_state"), inputs.expected().view("final_state")));
}

TEST_P(FwdGpu, ResumingFromACheckpointReproducesTheRest) {
  const HostCase whole =
      make("num_tokens=200 heads=2 has_checkpoints=true num_checkpoints=2 num_checkpoint_slots=2");
  assign(whole, "checkpoint_positions", {128, 64});
  assign(whole, "checkpoint_indices", {1, 0});
  const HostCase first_run = results_of(whole);
  for (const int slot : {0, 1}) {
    const int position = 64 * (slot + 1);
    const HostCase rest = make(concat("heads=2 num_tokens=", 200 - position));
    copy_tokens(whole, position, rest);
    host::copy(slice(first_run.view("checkpoints"), 0, slot), rest.view("initial_state"));
    const HostCase resumed = results_of(rest);
    EXPECT_TRUE(same_bits(resumed.view("out"), slice(first_run.view("out"), 1, position, 200 - position)));
    EXPECT_TRUE(same_bits(resumed.view("final_state"), first_run.view("final_state")));
  }
}

TEST_P(FwdGpu, SavesCheckpointsAtEveryKindOfPosition) {
  const HostCase inputs = make(
      "num_tokens=96 heads=1 piece_tokens=32 has_checkpoints=true num_checkpoints=8 "
      "num_checkpoint_slots=8");
  assign(inputs, "checkpoint_positions", {96, 0, 32, 37, 37, 97, -1, 64});
  assign(inputs, "checkpoint_indices", {0, 1, 2, 3, 4, 5, 6, 8});
  EXPECT_TRUE(matches_reference(inputs));
}

TEST_P(FwdGpu, AThousandAlternatingLaunchesRepeatBitForBit) {
  const HostCase first = make("num_tokens=600 heads=2 piece_tokens=208", 1);
  const HostCase second = make("num_tokens=500 heads=2 has_cu_seqlens=true num_sequences=3", 2);
  const HostCase expected[] = {results_of(first), results_of(second)};
  DeviceCase cases[] = {{runtime(), first}, {runtime(), second}};
  const int out_index = first.call().operation().tensor("out").index;
  for (int launch = 0; launch < 1000; ++launch) {
    DeviceCase& device = cases[launch % 2];
    const TensorView& wanted = expected[launch % 2].view("out");
    const DeviceBuffer copy(wanted.storage_bytes());
    device.run();
    copy_async(copy.data(), device.call().list(out_index)[0].data, copy.size(), nullptr);
    ASSERT_EQ(std::memcmp(copy.to_vector<char>().data(), wanted.data, copy.size()), 0) << "launch " << launch;
  }
}

CUKILN_FOR_BOTH_RULES(FwdGpu);

}  // namespace
}  // namespace cukiln::test
