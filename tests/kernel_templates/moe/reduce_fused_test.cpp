#include "tests/kernel_templates/moe/moe_test_support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kReduce = "moe.reduce_fused";

TEST(ReduceFused, ReferenceFusesEachProductWithItsSum) {
  const HostCase inputs(kReduce, "num_tokens=1 num_topk=2 hidden=1 dtype=f32 num_expanded_tokens=2");
  set_values(inputs, "x", {-1 - 0x1p-11, 1 + 0x1p-12});
  set_values(inputs, "topk_weights", {1, 1 + 0x1p-12});
  set_values(inputs, "token_topk_to_pos", {0, 1});
  EXPECT_EQ(inputs.expected()["out"].get(0, 0), 0x1p-24F);
}

TEST(ReduceFused, RefusesAnOutputScaleWithoutE4m3) {
  EXPECT_TRUE(refuses(kReduce, "has_sf=true", {"sf needs", "e4m3"}));
}

using ReduceFusedGpu = GpuTest;

TEST_F(ReduceFusedGpu, IsExactAtEveryWidth) {
  for (const int hidden : {1, 24, 576, 1001, 2560, 7168}) {
    for (const char* types : {"dtype=bf16", "dtype=e4m3 has_x_sf=true"}) {
      // On one SM, 40 tokens are many.
      for (const int budget : {1, 0}) {
        ops::set_sm_budget(runtime(), budget);
        EXPECT_TRUE(matches_reference(HostCase(kReduce, concat("num_tokens=40 hidden=", hidden, " ", types))))
            << hidden << " " << types;
      }
    }
  }
}

TEST_F(ReduceFusedGpu, DropsAndReportsPositionsOutOfRange) {
  const HostCase inputs(kReduce, "num_tokens=50 hidden=576 num_expanded_tokens=9 has_status=true");
  draw_from(inputs, "token_topk_to_pos", {0, 8, 9, -1, -2, 1e9});
  EXPECT_TRUE(matches_reference(inputs));
  EXPECT_EQ(status_of(results_of(inputs)), moe::bad_index);
}

TEST_F(ReduceFusedGpu, UndoesAnExpansionUpToTheWeights) {
  for (const std::vector<double>& used :
       {std::vector<double>{-1, 0, 1, 2, 3, 4, 5, 6, 7, 8}, {4}, {-1, -1, -1, 8}}) {
    const HostCase routing("moe.get_fused_mapping",
                           "num_tokens=70 num_topk=6 num_experts=9 alignment=16 num_expanded_tokens=600");
    draw_from(routing, "topk_idx", used);
    const HostCase maps = results_of(routing);
    const char* const sizes = "num_tokens=70 num_topk=6 hidden=100 dtype=f32 num_expanded_tokens=600";
    const HostCase expanding("moe.expand_to_fused", sizes);
    pass_on(maps, expanding, {"token_topk_to_pos", "pos_to_expert"});
    const HostCase reducing(kReduce, sizes);
    pass_on(maps, reducing, {"token_topk_to_pos"});
    host::copy(results_of(expanding).view("out"), reducing.view("x"));
    const HostCase reduced = results_of(reducing);
    for (int token = 0; token < 70; ++token) {
      float weight = 0;
      for (int k = 0; k < 6; ++k)
        weight += routing["topk_idx"].get(token, k) < 0 ? 0 : reducing["topk_weights"].get(token, k);
      for (int h = 0; h < 100; ++h)
        ASSERT_NEAR(reduced["out"].get(token, h), weight * expanding["x"].get(token, h), 1e-5);
    }
  }
}

TEST_F(ReduceFusedGpu, ExpandsAndReducesPastElement2To31) {
  constexpr std::int64_t kHidden = 34816;
  constexpr std::int64_t kRows = 65536;
  if (free_device_bytes() < 3 * kRows * kHidden) GTEST_SKIP() << "needs 7 GiB";
  const HostCase small(kReduce, "num_tokens=4 num_topk=1 hidden=34816 num_expanded_tokens=4");
  const DeviceBuffer rows(std::vector<int>{0, (1U << 31) / kHidden, (1U << 31) / kHidden + 1, kRows - 1});
  const DeviceBuffer experts{std::vector<int>(kRows)};
  const DeviceBuffer memory(2 * kRows * kHidden);
  const TensorView positions(rows.data(), DType::i32, {4, 1});
  const TensorView buffer(memory.data(), DType::bf16, {kRows, kHidden});
  DeviceCase device(runtime(), small);
  moe::expand_to_fused(runtime(), nullptr, view_of(device, "x"), positions,
                       {experts.data(), DType::i32, {kRows}}, buffer);
  moe::reduce_fused(runtime(), nullptr, buffer, positions, {}, view_of(device, "out"));
  EXPECT_TRUE(passes(testing::compare(device.results().view("out"), small.view("x"))));
  std::uint16_t last = 0;
  memory.download(&last, 2, memory.size() - 2);
  EXPECT_EQ(last, small["x"].raw<std::uint16_t>(3, kHidden - 1));
}

}  // namespace
}  // namespace cukiln::test
