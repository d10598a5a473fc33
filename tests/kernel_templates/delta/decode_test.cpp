#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kDecode = "kda.decode";

TEST(KdaDecode, RefusesAcceptedTokensWithoutAPool) {
  EXPECT_TRUE(refuses(kDecode, "has_state_pool=false has_num_accepted_tokens=true", {"needs state_pool"}));
}

using KdaDecodeGpu = GpuTest;

TEST_F(KdaDecodeGpu, SlowDecayKeepsTheStateAccurateOverManySteps) {
  const HostCase inputs(kDecode, "num_tokens=32768 batch=1 heads=1 head_size=64");
  // One gate throughout and hardly any writing, so that an error in the decay has every chance to add up.
  fill(inputs, "g", 0);
  fill(inputs, "A_log", 0);
  fill(inputs, "beta", -8);
  host::Random(1).fill_uniform(inputs.view("dt_bias"), -15, -11);
  EXPECT_TRUE(is_within(1e-3, results_of(inputs).view("state_pool"), inputs.expected().view("state_pool")));
}

TEST_F(KdaDecodeGpu, PaddingChangesNoSlotAcrossGraphReplays) {
  const HostCase inputs(kDecode, "batch=4 heads=2 num_slots=5");
  assign(inputs, "state_indices", {-1, 0, 3, 5});
  const HostCase expected = inputs.expected().expected().expected();
  const OwnedStream stream;
  DeviceCase device(runtime(), inputs, {.stride_padding_bytes = 4096});
  const Graph graph(stream, [&] { device.run(stream); });
  for (int replay = 0; replay < 3; ++replay) graph.launch(stream);
  EXPECT_TRUE(passes(device.check(expected)));
  const HostCase found = device.results();
  for (int slot = 0; slot < 5; ++slot) {
    const bool kept =
        same_bits(slice(found.view("state_pool"), 0, slot), slice(inputs.view("state_pool"), 0, slot));
    EXPECT_EQ(kept, slot != 0 && slot != 3) << "slot " << slot;
  }
  EXPECT_EQ(found["out"].get(0, 0, 1, 127), 0);
}

TEST_F(KdaDecodeGpu, RollsBackToTheLastAcceptedToken) {
  const HostCase plain(kDecode, "num_tokens=5 batch=1 heads=2");
  const std::string speculative = "num_tokens=3 batch=1 heads=2 index_columns=3 has_num_accepted_tokens=true";
  const HostCase first(kDecode, speculative);
  copy_tokens(plain, 0, first);
  host::Random(9).fill_normal(slice(first.view("v"), 1, 2));
  host::copy(plain.view("state_pool"), slice(first.view("state_pool"), 0, 0));
  assign(first, "state_indices", {0, 1, 2});
  assign(first, "num_accepted_tokens", {1});

  // The third token was a wrong guess.
  const HostCase second(results_of(first));
  copy_tokens(plain, 2, second);
  assign(second, "num_accepted_tokens", {2});
  const HostCase found = results_of(second);
  const HostCase expected = results_of(plain);
  EXPECT_TRUE(same_bits(found.view("out"), slice(expected.view("out"), 1, 2, 3)));
  EXPECT_TRUE(same_bits(slice(found.view("state_pool"), 0, 2), expected.view("state_pool")));
}

TEST_F(KdaDecodeGpu, ContinuesFromThePoolThatPrefillLeft) {
  for (const std::string layout : {" state_v_first=true", " state_v_first=false"}) {
    const std::string pool = " batch=1 heads=2 has_state_pool=true num_slots=1" + layout;
    const HostCase whole("kda.fwd", "num_tokens=70" + pool);
    const HostCase prompt("kda.fwd", "num_tokens=67" + pool);
    const HostCase rest(kDecode, "num_tokens=3" + pool);
    copy_tokens(whole, 0, prompt);
    copy_tokens(whole, 67, rest);
    host::copy(whole.view("state_pool"), prompt.view("state_pool"));
    host::copy(results_of(prompt).view("state_pool"), rest.view("state_pool"));
    EXPECT_TRUE(
        is_within(0.006, results_of(rest).view("out"), slice(whole.expected().view("out"), 1, 67, 3)));
  }
}

}  // namespace
}  // namespace cukiln::test
