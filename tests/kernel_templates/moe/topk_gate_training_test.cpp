#include <cmath>
#include <cukiln/testing/operations.hpp>
#include <set>

namespace cukiln::test {
namespace {

constexpr const char *kForward = "moe.topk_gate_forward", *kBackward = "moe.topk_gate_backward";

std::vector<std::int64_t> routes_of(const HostCase& results, int token) {
  const std::int64_t* first = &results["topk_idx"].raw<std::int64_t>(token, 0);
  return {first, first + results.view("topk_idx").shape[1]};
}

using TopkGateTrainingGpu = GpuTest;

TEST_F(TopkGateTrainingGpu, RandomRoutesAreDistinctAndFollowTheSeed) {
  const auto routed = [](int seed) {
    const HostCase inputs(
        kForward,
        detail::concat("num_tokens=5 num_routed_experts=12 num_topk=12 has_force_random=true seed=", seed));
    host::Random::fill(inputs.view("force_random"), [] { return 1.0; });
    return routes_of(results_of(inputs), 4);
  };
  const std::vector<std::int64_t> ids = routed(1);
  EXPECT_EQ(std::set(ids.begin(), ids.end()), (std::set<std::int64_t>{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11}));
  EXPECT_EQ(ids, routed(1));
  EXPECT_NE(ids, routed(2));
}

TEST_F(TopkGateTrainingGpu, ScoresThatAreNotFiniteGiveDistinctIdsInRange) {
  for (const float logit : {NAN, INFINITY, -INFINITY}) {
    const HostCase inputs(kForward, "num_tokens=3 with_scores=true");
    const HostCase before = results_of(inputs);
    for (int expert = 0; expert < inputs.view("logits").shape[1]; ++expert)
      inputs["logits"].set(logit, 1, expert);
    const HostCase results = results_of(inputs);
    const std::vector<std::int64_t> ids = routes_of(results, 1);
    const std::set distinct(ids.begin(), ids.end());
    EXPECT_EQ(distinct.size(), ids.size());
    EXPECT_TRUE(*distinct.begin() >= 0 && *distinct.rbegin() < inputs.view("logits").shape[1]);
    EXPECT_EQ(routes_of(results, 2), routes_of(before, 2));
  }
}

TEST_F(TopkGateTrainingGpu, ARowOfZeroScoresHasZeroGradients) {
  const HostCase inputs(kBackward, "num_tokens=2 num_routed_experts=40 has_grad_scores_sum=true");
  for (int expert = 0; expert < 40; ++expert) inputs["scores"].set(0, 1, expert);
  const HostCase results = results_of(inputs);
  for (int expert = 0; expert < 40; ++expert)
    EXPECT_EQ(results["out"].raw<std::uint32_t>(1, expert), 0) << expert;
}

TEST_F(TopkGateTrainingGpu, TheGradientReportsAnIdPastTheExperts) {
  const HostCase inputs(kBackward, "num_tokens=2 num_routed_experts=40");
  inputs["topk_idx"].raw<std::int64_t>(1, 3) = (std::int64_t{1} << 32) + 1;
  EXPECT_EQ(faults_of(inputs), std::vector{FaultCause::bad_index});
}

}  // namespace
}  // namespace cukiln::test
