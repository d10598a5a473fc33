#include <cmath>
#include <cukiln/ops/conv.hpp>

#include "tests/kernel_templates/delta/support.hpp"

namespace cukiln::test {
namespace {

constexpr const char* kForward = "conv.causal_fwd";
constexpr const char* kBackward = "conv.causal_bwd";
constexpr const char* kUpdate = "conv.causal_update";

TEST(CausalConvolution, RefusesStatesThatCannotServe) {
  EXPECT_TRUE(refuses(kForward, "state_columns=2", {"2 columns", "at least width - 1"}));
  EXPECT_TRUE(refuses(kUpdate, "state_dtype=f16", {"f16", "f32 or that of x"}));
  EXPECT_TRUE(refuses(kForward, "has_initial_state_indices=true", {"needs state_pool"}));
  EXPECT_TRUE(refuses(kForward, "has_state_pool=true output_final_state=true", {"takes the place"}));
  EXPECT_TRUE(refuses(kBackward, "width=5", {"width"}));
}

TEST(CausalConvolution, TheReferenceKeepsPartOfTheStateAfterAShortSequence) {
  const HostCase inputs(
      kForward, "num_tokens=1 channels=1 activation=none has_initial_state=true output_final_state=true");
  assign(inputs, "initial_state", {1, 2, 3});
  assign(inputs, "x", {4});
  assign(inputs, "weight", {1, 2, 4, 8});
  const HostCase found = inputs.expected();
  EXPECT_EQ(found["out"].get(0, 0, 0), 1 + 4 + 12 + 32);
  for (int column = 0; column < 3; ++column) EXPECT_EQ(found["final_state"].get(0, 0, column), column + 2);
}

using CausalConvolutionGpu = GpuTest;

TEST_F(CausalConvolutionGpu, IsRightWhereverASequenceEnds) {
  for (const auto& [operation, states] : {std::pair{kForward, "output_final_state=true"},
                                          {kBackward, "has_final_state_grad=true"},
                                          {kBackward, ""}}) {
    const HostCase inputs(
        operation,
        kit::concat("num_tokens=140 channels=8 has_cu_seqlens=true num_sequences=2 has_initial_state=true ",
                    states));
    for (int cut = 0; cut <= 140; ++cut) {
      assign(inputs, "cu_seqlens", {0, static_cast<double>(cut), 140});
      ASSERT_TRUE(matches_reference(inputs)) << operation << " cut at " << cut;
    }
  }
}

TEST_F(CausalConvolutionGpu, PaddingChangesNoSlotAcrossGraphReplays) {
  for (const char* operation : {kForward, kUpdate}) {
    const HostCase inputs(operation,
                          kit::concat("num_tokens=2 batch=4 channels=64 num_slots=5 padding_slot=0",
                                      operation == kForward ? " has_state_pool=true" : ""));
    assign(inputs, "state_indices", {-1, 0, 3, 1});
    for (const int unused : {0, 2, 4})
      host::Random::fill(slice(inputs.view("state_pool"), 0, unused), [] { return NAN; });
    EXPECT_EQ(faults_of(inputs).size(), 0);
    const OwnedStream stream;
    DeviceCase device(runtime(), inputs, {.stride_padding_bytes = 16});
    const Graph graph(stream, [&] { device.run(stream); });
    for (int replay = 0; replay < 3; ++replay) graph.launch(stream);
    EXPECT_TRUE(passes(device.check(inputs.expected().expected().expected()))) << operation;
    const HostCase found = device.results();
    EXPECT_TRUE(same_bits(slice(found.view("state_pool"), 0, 0), slice(inputs.view("state_pool"), 0, 0)));
    EXPECT_FALSE(std::isnan(found["out"].get(1, 0, 0)));
  }
}

TEST_F(CausalConvolutionGpu, ReportsBadSlotsOffsetsAndDrafts) {
  const std::string packed = "num_tokens=4 channels=64 has_cu_seqlens=true num_sequences=2 ";
  const auto reports = [](const HostCase& valid, const char* tensor, const std::vector<double>& values,
                          FaultCause cause) {
    const HostCase inputs(valid);
    assign(inputs, "cu_seqlens", {0, 2, 4});
    EXPECT_EQ(faults_of(inputs).size(), 0);
    assign(inputs, tensor, values);
    EXPECT_EQ(faults_of(inputs), std::vector{cause}) << inputs.call().operation().name() << " " << tensor;
    EXPECT_TRUE(matches_reference(inputs)) << inputs.call().operation().name() << " " << tensor;
  };
  const HostCase forward(kForward, packed + "has_state_pool=true num_slots=2");
  const HostCase update(kUpdate, packed + "has_num_accepted_tokens=true state_columns=4");
  for (const HostCase* inputs : {&forward, &update}) {
    reports(*inputs, "state_indices", {2, 0}, FaultCause::bad_slot);
    reports(*inputs, "cu_seqlens", {0, 2, 5}, FaultCause::bad_offsets);
  }
  reports(HostCase(kBackward, packed), "cu_seqlens", {0, 2, 5}, FaultCause::bad_offsets);
  reports(update, "num_accepted_tokens", {3, 1}, FaultCause::bad_slot);
  reports(update, "cu_seqlens", {0, 3, 4}, FaultCause::bad_slot);
}

TEST_F(CausalConvolutionGpu, HasATypedFunction) {
  EXPECT_TRUE(function_matches_reference(
      HostCase(kForward, "num_tokens=9 channels=64 has_state_pool=true"), [](auto tensor) {
        conv::causal_fwd(runtime(), nullptr, tensor("x"), tensor("weight"), {},
                         {.activation = Activation::silu}, tensor("out"),
                         {.state_pool = tensor("state_pool"), .state_indices = tensor("state_indices")});
      }));
}

}  // namespace
}  // namespace cukiln::test
