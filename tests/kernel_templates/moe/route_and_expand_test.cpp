#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kRouteAndExpand = "moe.route_and_expand";

std::ptrdiff_t launches_for(std::int64_t tokens) {
  const kit::Operation& op = kit::find_operation(kRouteAndExpand);
  const kit::Values values = op.usual({{"num_tokens", std::to_string(tokens)}});
  const kit::Plan plan(op, values, Target::for_gpu(90), false);
  kit::Launches launches(plan, 132, {}, true);
  op.bind(kit::ShapeOnlyCall(op, values).call, launches);
  return std::ranges::count_if(launches, [](const auto& launch) { return launch.config.pdl; });
}

TEST(RouteAndExpand, TakesOneDependentLaunchForFewTokensAndThreeAtMost) {
  EXPECT_EQ(launches_for(1), 1);
  EXPECT_EQ(launches_for(16), 1);
  EXPECT_EQ(launches_for(256), 2);
  EXPECT_EQ(launches_for(1000000), 3);
}

TEST(RouteAndExpand, RefusesImpossibleSettings) {
  EXPECT_TRUE(refuses(kRouteAndExpand, "num_routed_experts=1024 num_replicas=2", {"1025 experts"}));
  EXPECT_TRUE(refuses(kRouteAndExpand, "use_packed_ue8m0=true", {"round_sf"}));
}

TEST(RouteAndExpand, AllocatesItsResults) {
  std::vector<std::size_t> sizes;
  const auto allocate = [&](std::size_t bytes) { return &sizes.emplace_back(bytes); };
  const TensorView x(nullptr, DType::bf16, {3, 256});
  const TensorView logits(nullptr, DType::f32, {3, 10});
  moe::RouteAndExpandOptions options{
      .router = {.num_topk = 2, .use_shared_as_routed = true, .num_shared_experts = 1},
      .use_tma_aligned_col_major_sf = true};
  const moe::RoutedTokens routed = moe::allocate_routed_tokens(x, logits, options, 9, allocate);
  EXPECT_EQ(sizes, (std::vector<std::size_t>{72, 36, 36, 36, 36, 36, 44, 44, 44, 2304, 84}));
  EXPECT_EQ(routed.out_sf.strides[1], 12);
  EXPECT_EQ(moe::allocate_fused_maps(routed.topk_idx, {.num_experts = 7}, 5, allocate).expert_end.shape[0],
            7);
  options.num_per_channels = 0;
  EXPECT_TRUE(fails_with([&] { moe::allocate_routed_tokens(x, logits, options, 9, allocate); },
                         ErrorCode::invalid_argument, {"num_per_channels is 0"}));
}

/// The results of the four separate operations on the GPU, in the place of the fused one's.
HostCase separate_results(const HostCase& inputs, const std::string& tokens, const std::string& buffer) {
  HostCase results(inputs.call().operation(), inputs.call().values);
  pass_on(inputs, results, {"x", "logits", "bias", "mask"});
  const HostCase gate("moe.top2_sum_gate", tokens + " num_groups=8 num_topk_groups=4 has_mask=true");
  pass_on(inputs, gate, {"logits", "bias", "mask"});
  pass_on(results_of(gate), results, {"topk_idx", "topk_weights"});

  const std::string rows = concat(" num_expanded_tokens=", inputs.view("out").shape[0]);
  const HostCase mapping("moe.get_fused_mapping", concat(tokens, rows, " num_experts=256 ", buffer));
  pass_on(results, mapping, {"topk_idx"});
  pass_on(results_of(mapping), results,
          {"pos_to_expert", "pos_to_token", "pos_to_token_topk", "token_topk_to_pos", "expert_start",
           "expert_end", "num_tokens_per_expert"});

  const HostCase cast("quant.per_token_cast", tokens + " hidden=640");
  pass_on(inputs, cast, {"x"});
  const HostCase quantised = results_of(cast);
  const HostCase expand("moe.expand_to_fused_with_sf",
                        concat(tokens, rows, " hidden=640 use_tma_aligned_col_major_sf=true"));
  host::copy(quantised.view("out"), expand.view("x"));
  host::copy(quantised.view("out_sf"), expand.view("x_sf"));
  pass_on(results, expand, {"token_topk_to_pos", "pos_to_expert"});
  pass_on(results_of(expand), results, {"out", "out_sf"});
  return results;
}

using RouteAndExpandGpu = GpuTest;

TEST_F(RouteAndExpandGpu, EqualsTheSeparateOperationsBitForBit) {
  for (const char* buffer : {"alignment=1", "alignment=16", "layout=masked num_expanded_tokens=4096"}) {
    for (const int count : {1, 16, 17, 256, 513, 1500}) {
      const std::string tokens = concat("num_tokens=", count);
      const HostCase inputs(
          kRouteAndExpand,
          concat(tokens, " hidden=640 has_mask=true use_tma_aligned_col_major_sf=true ", buffer));
      EXPECT_TRUE(passes(results_of(inputs).compare_with(separate_results(inputs, tokens, buffer), true)))
          << tokens << " " << buffer;
    }
  }
}

TEST_F(RouteAndExpandGpu, SendsEveryTokenToTheSameExpertsOnATie) {
  for (const int tokens : {9, 100, 1100}) {
    const HostCase inputs(
        kRouteAndExpand,
        concat("hidden=640 has_mask=true use_tma_aligned_col_major_sf=true num_tokens=", tokens));
    set_values(inputs, "logits", {0});
    set_values(inputs, "bias", {0});
    EXPECT_TRUE(matches_reference(inputs)) << tokens;
  }
}

TEST_F(RouteAndExpandGpu, IsRightAtEveryWidth) {
  for (const int hidden : {7, 7168, 9001}) {
    for (const int tokens : {3, 140}) {
      EXPECT_TRUE(
          matches_reference(HostCase(kRouteAndExpand, concat("num_tokens=", tokens, " hidden=", hidden))))
          << tokens << " x " << hidden;
    }
  }
}

TEST_F(RouteAndExpandGpu, ReadsWhatTheKernelAheadOfItWrote) {
  // The copies are dependent launches too, so a read that does not wait would see the other input.
  for (const int tokens : {8, 200, 1100}) {
    const std::string settings = concat("hidden=640 alignment=16 num_tokens=", tokens);
    const std::array inputs = {HostCase(kRouteAndExpand, settings, 1),
                               HostCase(kRouteAndExpand, settings, 2)};
    std::array sources = {DeviceCase(runtime(), inputs[0]), DeviceCase(runtime(), inputs[1])};
    DeviceCase device(runtime(), inputs[0]);
    std::vector<int> rows(tokens);
    std::iota(rows.begin(), rows.end(), 0);
    const DeviceBuffer identity(rows);
    const OwnedStream stream;
    const Graph graph(stream, [&] {
      for (int turn = 1; turn <= 20; ++turn) {
        for (const char* tensor : {"logits", "x"}) {
          moe::expand_to_fused(runtime(), stream, view_of(sources[turn % 2], tensor),
                               {identity.data(), DType::i32, {tokens, 1}},
                               {identity.data(), DType::i32, {tokens}}, view_of(device, tensor));
        }
        moe::route_and_expand(runtime(), stream, view_of(device, "x"), view_of(device, "logits"),
                              view_of(device, "bias"),
                              {.router = {.num_topk_groups = 4, .num_groups = 8}, .alignment = 16},
                              {view_of(device, "topk_idx"), view_of(device, "topk_weights"), maps_of(device),
                               view_of(device, "out"), view_of(device, "out_sf")},
                              device.call().workspace);
      }
    });
    const HostCase expected = inputs[0].expected();
    for (int replay = 0; replay < 10; ++replay) {
      graph.launch(stream);
      ASSERT_TRUE(passes(device.check(expected))) << tokens;
    }
  }
}

}  // namespace
}  // namespace cukiln::test
