#include <cukiln/ops/mhc.hpp>

#include "tests/support/streams.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kPreFuse = "mhc.pre_big_fuse";
constexpr const char* kPostPreFuse = "mhc.post_pre_big_fuse";
constexpr const char* kFusedSettings =
    "num_tokens=150 hidden=520 has_norm_weight=true rms_eps=0.5 pre_eps=0.01 post_mult_value=2 "
    "sinkhorn_eps=0.1 sinkhorn_repeat=2";
constexpr mhc::Options kFusedOptions{
    .rms_eps = 0.5, .pre_eps = 0.01, .post_mult_value = 2, .sinkhorn_eps = 0.1, .sinkhorn_repeat = 2};

/// Restores the budget however a test ends.
class PreFuseGpu : public GpuTest {
 protected:
  void TearDown() override { ops::set_sm_budget(runtime(), 0); }
};

TEST_F(PreFuseGpu, IsRightAtEveryHiddenSize) {
  for (const char* operation : {kPreFuse, kPostPreFuse})
    sweep_hidden(operation, "num_tokens=21", {8, 1280, 4096, 7168, 8200});
}

TEST_F(PreFuseGpu, HasTheSameBitsInOnePassAndInSeveralOnAnyBudget) {
  for (const char* operation : {kPreFuse, kPostPreFuse}) {
    // On the small budgets, the ring of sums goes round many times.
    const HostCase inputs(operation, "num_tokens=3001 hidden=1280 has_norm_weight=true");
    const HostCase in_passes = results_of(inputs, portable_runtime());
    for (const int budget : {4, 5, 11, 0}) {
      ops::set_sm_budget(runtime(), budget);
      EXPECT_TRUE(passes(results_of(inputs).compare_with(in_passes, true)))
          << operation << " on " << budget << " SMs";
    }
  }
}

TEST_F(PreFuseGpu, TakesNoSumFromAnEarlierCallInTheSameWorkspace) {
  const HostCase first(kPreFuse, "num_tokens=700 hidden=1280", 1),
      second(kPreFuse, "num_tokens=700 hidden=1280", 2);
  DeviceCase one(runtime(), first), other(runtime(), second);
  other.call().workspace = one.call().workspace;
  const HostCase expected = results_of(second);
  for (int round = 0; round < 20; ++round) {
    for (int launch = 0; launch < 25; ++launch) one.run(), other.run();
    ASSERT_TRUE(passes(other.results().compare_with(expected, true))) << round;
  }
}

TEST_F(PreFuseGpu, KeepsANanToItsToken) {
  const HostCase inputs(kPreFuse, "num_tokens=150 hidden=1280");
  inputs["residual"].raw<std::uint16_t>(17, 2, 300) = 0xFFFF;
  const HostCase results = results_of(inputs);
  for (int token = 0; token < 150; ++token)
    EXPECT_EQ(std::isnan(results["layer_input"].get(token, 0)), token == 17);
}

TEST_F(PreFuseGpu, TakesItsOptions) {
  NamedTensors t(kPreFuse, kFusedSettings);
  const DeviceBuffer workspace(mhc::workspace_bytes(runtime(), nullptr, {.num_tokens = 150, .hidden = 520}));
  for (const int budget : {0, 1}) {
    ops::set_sm_budget(runtime(), budget);
    mhc::pre_big_fuse(runtime(), nullptr, t["residual"], {t["fn"], t["scale"], t["base"], t["norm_weight"]},
                      kFusedOptions, {.post = t["post_mix"], .comb = t["comb_mix"]}, t["layer_input"],
                      {workspace.data(), workspace.size()});
    EXPECT_TRUE(t.are_right()) << budget;
  }
}

TEST_F(PreFuseGpu, TakesItsOptionsAfterASublayer) {
  NamedTensors t(kPostPreFuse, kFusedSettings);
  mhc::post_pre_big_fuse(runtime(), nullptr, t["x"], t["residual"],
                         {.post = t["previous_post_mix"], .comb = t["previous_comb_mix"]},
                         {t["fn"], t["scale"], t["base"], t["norm_weight"]}, kFusedOptions, t["new_residual"],
                         {.post = t["post_mix"], .comb = t["comb_mix"]}, t["layer_input"], t.workspace());
  EXPECT_TRUE(t.are_right());
}

TEST_F(PreFuseGpu, AWorkspaceThatOtherWorkOverwritesIsAFaultAndNoHang) {
  if (device_of().target.sm() != 90) GTEST_SKIP() << "only Hopper has the single pass";
  const HostCase inputs("mhc.pre_big_fuse", "num_tokens=16384 hidden=1024");
  DeviceCase device(runtime(), inputs);
  const Kernel scribble = runtime().kernel(Template::from_string(R"(
    __global__ void scribble(volatile int* words, long count, long long clocks) {
      for (const long long start = clock64(); clock64() - start < clocks;)
        for (long at = blockIdx.x * 256 + threadIdx.x; at < count; at += gridDim.x * 256) words[at] = -1;
    })")
                                               .specialize("scribble"));
  ops::set_sm_budget(runtime(), 32);
  device.run();
  synchronize(nullptr);
  runtime().take_faults();
  const OwnedStream own, other;
  const Workspace workspace = device.call().workspace;
  scribble.launch({.grid = 32, .block = 256, .stream = other}, workspace.data,
                  static_cast<std::int64_t>(workspace.bytes / 4), 50'000'000LL);
  device.run(own);
  synchronize(own);
  synchronize(other);
  ops::set_sm_budget(runtime(), 0);
  const std::vector<Fault> faults = runtime().take_faults();
  ASSERT_EQ(faults.size(), 1);
  EXPECT_EQ(faults[0].cause, FaultCause::workspace_shared);
}

}  // namespace
}  // namespace cukiln::test
