#include "tests/kernel_templates/quant/support.hpp"

namespace cukiln::test {
namespace {

constexpr std::array kOperations = {"quant.swiglu_forward", "quant.swiglu_forward_and_per_token_cast",
                                    "quant.swiglu_backward"};

/// Three experts in 40 rows, each on a multiple of 8.
HostCase ending_at(const char* operation, std::array<int, 3> ends) {
  const HostCase inputs(
      operation,
      "num_tokens=40 hidden=128 has_psum=true num_experts=3 token_alignment=8 has_row_weights=true");
  for (int expert = 0; expert < 3; ++expert) inputs["psum_num_tokens_per_expert"].set(ends[expert], expert);
  return inputs;
}

using ExpertRowsGpu = GpuTest;

TEST_F(ExpertRowsGpu, NeverReadPaddingAlsoAfterTheLastExpert) {
  for (const char* operation : kOperations) {
    const HostCase inputs = ending_at(operation, {3, 8, 19});
    for (const int row : {3, 7, 19, 24, 39})
      inputs["x"].set(NAN, row, 0), inputs["row_weights"].set(NAN, row);
    EXPECT_TRUE(matches_reference(inputs)) << operation;
    EXPECT_TRUE(faults_of(inputs).empty()) << operation;
  }
}

TEST_F(ExpertRowsGpu, HaveZeroGradientsInPadding) {
  const HostCase results = results_of(ending_at("quant.swiglu_backward", {3, 8, 19}));
  for (int row = 0; row < 40; ++row) {
    const bool is_live = row < 3 || (row >= 8 && row < 19);
    EXPECT_EQ(results["x_grad"].raw<std::uint16_t>(row, 255) != 0, is_live) << row;
    EXPECT_EQ(results["weight_grad"].raw<std::uint32_t>(row) != 0, is_live) << row;
  }
}

TEST_F(ExpertRowsGpu, ReportEndsThatDecreaseOrPassTheBuffer) {
  for (const char* operation : kOperations) {
    for (const std::array<int, 3>& ends : {std::array{17, 9, 30}, {3, 9, 41}, {-1, 9, 30}}) {
      EXPECT_EQ(faults_of(ending_at(operation, ends)), std::vector{FaultCause::bad_offsets}) << operation;
    }
  }
}

}  // namespace
}  // namespace cukiln::test
